"""Matches the tensors of an ETDump with the graph of its ETRecord."""
