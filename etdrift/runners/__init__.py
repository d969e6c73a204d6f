"""What is known of each runner without starting it."""
