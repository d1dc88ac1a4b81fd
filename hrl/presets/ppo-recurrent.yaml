# Recurrent PPO, for partially observable tasks.
extends: ppo
agent:
  network: {memory: gru}
