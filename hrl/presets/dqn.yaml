# Double dueling DQN with 3-step returns, for discrete actions.
agent:
  learner: {type: dqn, n_step: 3, tau: 0.01, hidden: [128, 128], batch_size: 128, updates_per_step: 0.25}
  normalizer: running
  explore:
    - {type: epsilon, p: {start: 1.0, end: 0.05, steps: 10_000}}
