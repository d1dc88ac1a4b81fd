# The latent planner with no dataset and continuous actions, where cloning is too weak to steer.
extends: latent-planner
env: PointMaze_Medium-v3
steps: 40_000
agent:
  goal_space: {sight: 4, detail: 0, lr: 0.001}
  below:
    learner: {type: ddpg, gamma: 0.8, tau: 0.05, lr: 0.001}
    relabel: {current: 0, random_achieved: 0.3}
    stages: [value-range]
    losses: [{type: action-penalty, weight: 0.02}]
    explore: [{type: gaussian, std: 0.2}, {type: epsilon, p: 0.02, hold: 3}, roam]
