"""Adapters that let other packages' envs be trained on and rendered."""
