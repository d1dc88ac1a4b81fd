# Advantage actor-critic (A2C), for discrete or continuous actions.
steps: 300_000
num_envs: 16
agent:
  learner: {type: a2c, rollout: 256, lr: 0.002}
  normalizer: running
  stages: [outward]
