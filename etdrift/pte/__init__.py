"""Reads and checks .pte files, with neither torch nor ExecuTorch."""
