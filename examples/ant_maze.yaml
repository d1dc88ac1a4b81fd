# The planner over an ant that learns to walk as it goes. The env pays only its sparse reward.
imports: [ant.py]
env: AntMaze_UMaze-v5
steps: 100_000
num_envs: 20
task: {failure: "ant.py:fallen", action_scale: 0.35}
agent:
  policy: {type: planner, spacing: 0.8, clearance: 10, wander: 0.5, frontier: 0.4}
  link: {type: subgoal, period: 1, bounds: {low: -2, high: 2}, reward: progress}
  below:
    learner:
      type: sac
      gamma: 0.96
      tau: 0.02
      hidden: [128, 128]
      updates_per_step: 0.25
      temperature: 0.1
      start: 4000
    normalizer: ant-view
    goal_inputs: [difference]
    relabel: nearby
    stages: [{type: reward-scale, scale: 20}]
    explore: [{type: warmup, steps: 4000}]
