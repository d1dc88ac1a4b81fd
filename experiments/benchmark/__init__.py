"""Times hrl against other libraries and against lower bounds, on the same work."""
