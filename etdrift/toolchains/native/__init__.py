"""The native runner: its C++ source, and what it takes to build and start it."""
