"""The Prefect server that etdrift starts: always in a process of its own, on loopback, behind a password."""
