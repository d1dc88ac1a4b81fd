"""What every other layer shares: modules, configs, spaces, batches and saved state."""
