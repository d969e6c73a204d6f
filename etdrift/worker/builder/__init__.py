"""From a model to a saved program: export, quantization and lowering."""
