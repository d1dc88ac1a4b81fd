"""The work of a case, written for each library.

Every file has a class `Work(case, device)`. Its `run(steps)` goes on training, and may return more
figures, by name.
"""
