# A graph planner over a legged MuJoCo robot, which learns to walk during the same run.
steps: 200_000
num_envs: 20
eval: {every: 50_000}
task: {failure: "hrl.modules:flipped", action_scale: 0.4}
agent:
  policy: {type: planner, clearance: 10, wander: 0.4, frontier: 0.5, guesses: true, hops: 3}
  link: {type: subgoal, period: 1, travel: 15, reward: progress, hide_position: true}
  below:
    learner:
      type: sac
      gamma: 0.96
      tau: 0.02
      hidden: [128, 128]
      updates_per_step: 0.25
      temperature: 0.1
      start: 4000
    normalizer: body-frame
    goal_inputs: [difference]
    relabel: nearby
    stages: [{type: reward-scale, running: true}]
    explore: [{type: warmup, steps: 4000}]
