"""Ways to execute a program."""
