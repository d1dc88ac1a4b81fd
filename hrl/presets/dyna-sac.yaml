# SAC that learns mostly from short rollouts of a learned model, where real steps are dear.
extends: sac
steps: 20_000
eval: {every: 1000}
agent:
  learner: {hidden: [64, 64], batch_size: 128, updates_per_step: 10, start: 200}
  sources: [dyna]
  explore: [{type: warmup, steps: 200}]
