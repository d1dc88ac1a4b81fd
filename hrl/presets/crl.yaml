# Contrastive RL, which needs no reward: from a dataset or, with none, online.
extends: gcbc
agent:
  learner: {type: crl, updates_per_step: 0.5}
  relabel: {geometric: 0.99, sets: {actor: {future: 1.0}}}
  losses: [{type: cloning, weight: 0.03}, {type: action-penalty, weight: 0.003}]
  explore: [{type: gaussian, std: 0.3}, {type: epsilon, p: 0.1, hold: 3}, warmup]
