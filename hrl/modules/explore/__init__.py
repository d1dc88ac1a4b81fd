"""Explorers, which change a policy's actions in training, and the random policy."""
