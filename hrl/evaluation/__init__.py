"""Playing and scoring episodes with no exploration."""
