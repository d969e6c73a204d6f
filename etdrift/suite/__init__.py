"""Suite files: their schema, loading, and expansion into cases."""
