"""The Parquet files, their views, and their maintenance."""
