"""One short script for each published result. Run them as `python -m experiments.NAME`."""
