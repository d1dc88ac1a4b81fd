"""Links, by which a level commands the level below, and what only hierarchies need."""
