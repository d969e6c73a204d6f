"""The checks. Each is a folder, found through an entry point."""
