"""Reproducers: folders that show a failure with no etdrift. Only `drafting` runs in a worker."""
