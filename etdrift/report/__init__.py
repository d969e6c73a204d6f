"""A run, written for people and for CI."""
