"""Measures a program against its reference."""
