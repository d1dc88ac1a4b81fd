# Advantage actor-critic, for discrete or continuous actions.
steps: 300_000
num_envs: 16
agent:
  learner: {type: a2c, gamma: 0.98, rollout: 128, entropy: 0.01}
  normalizer: running
