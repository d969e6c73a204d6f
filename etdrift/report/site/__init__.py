"""Static pages over a store's whole history."""
