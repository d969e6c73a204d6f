"""The backends. Each is a folder, found through an entry point."""
