"""What stands behind `etdrift.api` and the pytest plugin."""
