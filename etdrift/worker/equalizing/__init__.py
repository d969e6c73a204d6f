"""Rescales channels before quantizing, so that one scale fits them all. Exported builds print this code."""
