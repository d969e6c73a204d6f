"""The store of runs, and what a new result means beside the old ones. docs/history.md has the format."""
