"""Takes cases through their steps, with or without Prefect."""
