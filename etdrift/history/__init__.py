"""The Parquet store, its SQL views, triage and drift."""
