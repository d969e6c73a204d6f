"""From the compressed streams in memory to an array of weights."""
