"""Pure functions: metrics, pairing, diagnosis and verdicts."""
