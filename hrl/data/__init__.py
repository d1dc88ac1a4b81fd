"""The replay buffer, its samplers, and datasets."""
