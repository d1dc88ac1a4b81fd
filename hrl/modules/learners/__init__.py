"""Learners. Each file has the same order: config, setup, act, update."""
