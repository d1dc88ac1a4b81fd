"""Reading a dataset as an env's transitions, with or without that env."""
