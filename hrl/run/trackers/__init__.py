"""Mirrors of the run folder. No failure in one stops training."""
