# Proximal policy optimisation, for discrete or continuous actions.
steps: 200_000
num_envs: 8
agent:
  learner:
    type: ppo
    gamma: 0.98
    gae_lambda: 0.9
    rollout: 1024
    lr: {start: 0.001, end: 0.0001, steps: 200_000}
  normalizer: running
  stages: [outward]
