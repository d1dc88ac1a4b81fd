# Recurrent DQN, for partially observable tasks with discrete actions.
extends: dqn
num_envs: 8
agent:
  learner: {hidden: [64], batch_size: 16, updates_per_step: 0.125, act_with_target: true}
  network: {memory: gru}
  stages: [outward]
