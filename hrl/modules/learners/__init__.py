"""Learners. Each has the same order: config, losses, acting, construction.

In docstrings, B is the batch size, and a prime marks the next state (s') or a target network (Q').
"""
