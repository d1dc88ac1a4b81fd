"""Updates that are recorded once and then run with no Python."""
