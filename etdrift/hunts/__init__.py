"""`etdrift hunt`: generates models, and turns those that fail into a short list of small, distinct faults."""
