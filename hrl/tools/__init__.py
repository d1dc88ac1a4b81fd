"""Tools that work on a run or a dataset: export, video, diagnostics and data collection."""
