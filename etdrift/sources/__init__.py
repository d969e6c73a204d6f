"""The sources of models. Each is a folder, found through an entry point."""
