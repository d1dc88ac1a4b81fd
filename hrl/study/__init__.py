"""Training many runs: sweeps, searches, suites, the executors that run them, and their status."""
