"""Presets, unchanged, on tasks that differ in kind."""
