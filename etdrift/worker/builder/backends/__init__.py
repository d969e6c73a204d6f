"""How each backend quantizes and lowers."""
