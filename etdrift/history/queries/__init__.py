"""What commands and reports ask of history."""
