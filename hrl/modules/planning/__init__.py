"""Upper levels that plan by searching a graph."""
