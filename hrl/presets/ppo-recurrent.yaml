# PPO with a memory, for tasks where one observation does not tell all.
extends: ppo
agent:
  network: {memory: gru}
