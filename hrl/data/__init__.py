"""Replay, the sampler and datasets."""
