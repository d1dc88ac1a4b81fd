"""Playing and scoring episodes without exploration."""
