"""Toolchains: Python environments with one ExecuTorch in each."""
