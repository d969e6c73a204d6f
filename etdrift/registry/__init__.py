"""Finds the backends, runners, checks and sources. The built-in ones are entry points like any others."""
