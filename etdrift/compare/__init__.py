"""What several checks share: metrics, limits, the diagnosis of a wrong tensor, and its wording."""
