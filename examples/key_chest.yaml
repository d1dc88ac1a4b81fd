# The latent planner over whole observations, so that it tells a key in hand from none.
extends: latent-planner
env: hrl/KeyChest-v0
steps: 300_000
agent:
  goal_space: {source: state, sight: 2, detail: 1}
  policy: {patience: 8}
  below:  # the point has no inertia, so cloning by the reward is enough
    learner: {type: weighted-bc, sharpness: 2.5}
    relabel: {future: 0.6, current: 0.4, episode: 0, random_achieved: 0}
