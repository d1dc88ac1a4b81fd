"""Measuring a run's learning without changing it, and diagnosing what looks wrong."""
