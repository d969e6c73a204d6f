"""Built-in suites, targets and release pins."""
