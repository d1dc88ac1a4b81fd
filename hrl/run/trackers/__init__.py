"""Trackers copy a run's metrics and media to W&B or TensorBoard. They never stop training."""
