"""Recording rollouts."""
