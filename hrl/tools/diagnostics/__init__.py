"""Measuring how a run's learning goes, without changing it, and saying what looks wrong."""
