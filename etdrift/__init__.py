"""A regression pipeline for ExecuTorch."""

__version__ = "0.1.0"
