# SAC that learns mostly from short rollouts of a learned model, for envs that are costly to step.
extends: sac
steps: 20_000
eval: {every: 1000}
agent:
  learner: {hidden: [64, 64], batch_size: 128, updates_per_step: 20, tau: 0.01, start: 200}
  # A model that lags behind the data slows the learner, so it starts first and updates often.
  sources: [{type: dyna, share: 0.9, capacity: 6000, updates_per_step: 15, start: 20}]
  explore: [{type: warmup, steps: 200}]
