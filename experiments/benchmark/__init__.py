"""hrl beside its peers, an earlier commit and some floors, on the same work."""
