"""Probing an env before training, to describe its task and to refuse what cannot work."""
