"""Loads a model and its data from any source."""
