"""One folder for each check. Its spec.py has its steps, and `measure` or `matcher` runs in the toolchain."""
