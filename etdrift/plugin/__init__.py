"""The public interface of plug-ins. `spec` is for a plug-in's spec.py, and `toolchain` for its other code."""
