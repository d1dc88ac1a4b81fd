# The latent planner over whole observations, so that it tells a key in hand from none.
extends: latent-planner
env: hrl/KeyChest-v0
steps: 300_000
agent:
  goal_space: {source: state, lr: 0.001}  # new rooms come late, so the rates do not fall
  policy: {patience: 8}
  below:
    learner: {sharpness: 2.5, lr: 0.001}
