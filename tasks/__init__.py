"""Prefect tasks: thin wrappers around the library."""
