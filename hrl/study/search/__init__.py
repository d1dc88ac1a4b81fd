"""Hyperparameter search: a sweep whose variants Optuna chooses, one trial at a time."""
