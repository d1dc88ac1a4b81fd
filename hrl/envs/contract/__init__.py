"""The conversion between an env's observations and actions and the agent's flat arrays."""
