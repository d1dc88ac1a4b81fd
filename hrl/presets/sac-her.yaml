# SAC with hindsight experience replay (HER).
extends: ddpg-her
agent:
  learner: {type: sac, temperature: 0.1}
  losses: []
  explore: [warmup]
paper: # The learner of Haarnoja et al. 2018 (arXiv 1812.05905), with the same relabelling
  steps: 1_000_000
  num_envs: 1
  agent:
    learner:
      hidden: [256, 256]
      batch_size: 256
      updates_per_step: 1
      lr: 0.0003
      gamma: 0.99
      tau: 0.005
      temperature: 1.0
      start: 1000
    stages: []
