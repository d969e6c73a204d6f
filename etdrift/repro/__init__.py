"""Reproducers: folders that show a failure with no etdrift. Only `worker` runs in a worker."""
