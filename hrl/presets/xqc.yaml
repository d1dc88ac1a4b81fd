# XQC: SAC with BatchNorm, weight normalisation and a categorical critic, for continuous actions.
extends: sac
agent:
  learner:
    batch_norm: true
    head: {type: categorical, low: -5, high: 5}
    actor_every: 2
    batch_size: 128
    lr: 0.002
    tau: 0.03
    n_step: 2
    temperature: 0.01
    target_entropy: -0.5
  stages: [{type: reward-scale, running: true, scale: 0.015}]  # so that returns fit the support
  after_step: [weight-norm]
paper: # Palenicek et al. 2025 (arXiv 2509.25174)
  steps: 1_000_000
  num_envs: 1
  agent:
    learner:
      hidden: [512, 512, 512, 512]
      actor: {type: mlp, hidden: [256, 256, 256, 256], batch_norm: true}
      batch_size: 256
      updates_per_step: 2
      actor_every: 3
      lr: 0.0003
      tau: 0.005
      n_step: 1
    after_step: [{type: weight-norm, last_layer: true}]
    normalizer: null
