"""The text of a reproducer: its script, and the bug report that goes with it."""
