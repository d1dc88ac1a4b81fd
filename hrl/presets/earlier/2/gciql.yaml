# Goal-conditioned implicit Q-learning, for a dataset.
extends: gcbc
agent:
  learner: {type: gciql, tau: 0.05}
  relabel:
    current: 0.2
    future: 0.5
    random_achieved: 0.3
    geometric: 0.99
    sets: {actor: {future: 1.0}}
  stages: [value-range]
  losses: [{type: cloning, weight: 0.003}]
