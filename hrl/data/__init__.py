"""Replay and the sampler."""
