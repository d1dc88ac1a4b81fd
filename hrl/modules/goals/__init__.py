"""Goal spaces, and agents that choose their own goals."""
