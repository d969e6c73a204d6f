"""Code that runs inside a toolchain, and may import torch and ExecuTorch."""
