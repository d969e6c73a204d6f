"""What a result means beside earlier ones: drift, causes and triage."""
