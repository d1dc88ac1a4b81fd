"""Networks and their optimizer."""
