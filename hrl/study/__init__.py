"""Many runs: sweeps, their executors, their status, and reports."""
