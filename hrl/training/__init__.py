"""One step of training: act in the envs, store the transitions, and update the agent."""
