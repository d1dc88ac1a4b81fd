# TD3 with hindsight experience replay (HER).
extends: ddpg-her
agent:
  learner: {type: td3}
paper: # The learner of Fujimoto et al. 2018 (arXiv 1802.09477), with the same relabelling
  steps: 1_000_000
  num_envs: 1
  agent:
    learner: {hidden: [400, 300], batch_size: 100, updates_per_step: 1, gamma: 0.99, tau: 0.005, start: 1000}
    stages: []
    losses: []
    explore: [{type: gaussian, std: 0.1}, {type: warmup, steps: 1000}]
