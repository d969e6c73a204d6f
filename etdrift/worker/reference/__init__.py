"""What the right numbers are: eager PyTorch, and the exported graph run node by node."""
