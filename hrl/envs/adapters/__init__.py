"""What other packages' envs need to keep the contract, and to be drawn."""
