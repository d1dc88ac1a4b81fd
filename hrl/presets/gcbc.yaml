# Goal-conditioned cloning: a dataset's actions, for the goals that they led to.
extends: bc
steps: 20_000
agent:
  goal_inputs: [achieved, goal, difference]
  relabel: {type: her, future: 1.0}
