"""Which layers to keep in higher precision. `etdrift.worker.advice` measures, and this searches."""
