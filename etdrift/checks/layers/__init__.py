"""Layer-by-layer matching, through a second build that returns its intermediates."""
