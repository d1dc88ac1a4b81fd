# The planner in a learned space. Add `agent.goal_space=null` to plan in the raw observations.
extends: planner
imports: [learned_subgoals.py]
env: learned_subgoals.py:Scrambled
steps: 6000
agent:
  goal_space: step-space
  policy: {max_landmarks: 300, refresh: 500, patience: 10}
  link: {travel: 3, hide_position: false, anchors: 300}
  below:
    learner: {gamma: 0.5}
    relabel: {type: her, future: 0.5, random_achieved: 0.3, horizon: 5}
