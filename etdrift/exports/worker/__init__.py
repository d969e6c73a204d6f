"""Writes the files that need the model or its tensors."""
