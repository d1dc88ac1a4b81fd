# DDPG with plain hindsight, close to the hindsight paper's settings.
# The paper moves its targets by 0.05 once in 40 updates. Here they move in every update.
steps: 500_000
num_envs: 10
agent:
  learner: {type: ddpg, gamma: 0.98, tau: 0.05, updates_per_step: 0.5}
  normalizer: running
  relabel: {type: her, future: 0.8}
  stages: [value-range]
  losses: [{type: action-penalty, weight: 1.0}]
  explore: [{type: gaussian, std: 0.2}, {type: epsilon, p: 0.3}, warmup]
