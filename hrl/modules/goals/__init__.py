"""Agents that choose their own goals."""
