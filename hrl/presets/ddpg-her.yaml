# DDPG with hindsight experience replay (HER).
steps: 500_000
num_envs: 10
agent:
  learner: {type: ddpg, gamma: 0.98, tau: 0.05, updates_per_step: 0.5}
  normalizer: running
  relabel: {type: her, future: 0.8}
  stages: [value-range]
  losses: [{type: action-penalty, weight: 1.0}]
  explore: [{type: gaussian, std: 0.2}, {type: epsilon, p: 0.3}, warmup]
paper: # Plappert et al. 2018 (arXiv 1802.09464), with its 19 workers merged into one
  steps: 4_750_000
  num_envs: 38
  agent:
    learner:
      hidden: [256, 256, 256]
      batch_size: 4864 # 256 for each worker
      updates_per_step: 0.02105 # 40 updates after every 38 episodes of 50 steps
      tau: 0.00128 # equals 0.05 once every 40 updates
      start: 1900
    explore: [{type: gaussian, std: 0.2}, {type: epsilon, p: 0.3}]
