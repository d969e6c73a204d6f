"""Starts and supervises worker processes, and provides their toolchains."""
