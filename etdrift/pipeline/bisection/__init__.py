"""Finds the first toolchain, or the first commit, in which a case fails."""
