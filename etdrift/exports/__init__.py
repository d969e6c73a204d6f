"""`etdrift export`: a case that passed, as files that firmware can use."""
