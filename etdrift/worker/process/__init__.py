"""A worker's process: the fork server, its warm-up, and the calls that it answers."""
