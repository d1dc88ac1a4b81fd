"""The goal contract: how an env's observations, actions and rewards become an agent's."""
