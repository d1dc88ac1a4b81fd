"""The Agent and its builder."""
