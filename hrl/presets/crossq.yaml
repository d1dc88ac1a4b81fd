# CrossQ: SAC with BatchNorm and no target networks, for continuous actions.
extends: sac
agent:
  learner: {batch_norm: true, tau: 1, actor_every: 3, batch_size: 128}
  optimizer: {type: adam, beta1: 0.5}
paper: # Bhatt et al. 2024 (arXiv 1902.05605)
  steps: 5_000_000
  num_envs: 1
  agent:
    learner:
      hidden: [2048, 2048]
      actor: {type: mlp, hidden: [256, 256], batch_norm: true}
      batch_size: 256
      start: 5000
    normalizer: null
    explore: [{type: warmup, steps: 5000}]
