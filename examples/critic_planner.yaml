# A planner whose edges come from the lower critic. That critic must count steps, so its reward is
# sparse, and it must see where it is, to know about walls.
extends: planner
agent:
  policy: {type: planner, edges: critic}
  link: {reward: sparse, hide_position: false}
  below:
    learner: {gamma: 0.96}
    goal_inputs: [achieved, difference]
    relabel: {type: her, future: 0.7, horizon: 40}
