"""Layers, and the code that builds a learner's networks."""
