# The object planner with no dataset, for discrete actions: DQN learns its skill.
extends: object-planner
agent:
  below:
    learner: {type: dqn}
    losses: []
    explore: [{type: roam, hold: 3}, epsilon]
