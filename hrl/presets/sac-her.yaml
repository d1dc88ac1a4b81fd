# SAC with plain hindsight.
extends: ddpg-her
agent:
  learner: {type: sac, temperature: 0.1}
  losses: []
  explore: [warmup]
