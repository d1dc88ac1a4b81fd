"""The config of a run: its schema, and how presets, files and overrides are merged into it."""
