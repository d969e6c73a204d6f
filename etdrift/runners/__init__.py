"""The runners. Each is a folder, found through an entry point. The other modules are what several share."""
