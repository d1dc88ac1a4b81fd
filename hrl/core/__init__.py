"""The vocabulary that every other layer shares: modules, roles, configs and batches."""
