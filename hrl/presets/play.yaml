# The recommended preset for learning goals from a dataset: implicit V-learning on action chunks.
extends: gcbc
steps: 40_000
eval: {every: 40_000}
agent:
  learner:
    type: gcivl
    gamma: 0.98
    tau: 0.05
    values: 1
    actor: {type: mlp, hidden: [256, 256, 256], layer_norm: true}
    sharpness: 1.0
    max_weight: 10
    fit: median
    act_with_target: true
    actor_tau: 0.002
  goal_inputs: [achieved, goal]
  relabel:
    current: 0.2
    future: 0.5
    random_achieved: 0.3
    geometric: 0.95
    sets: {actor: {future: 1.0, horizon: 20}}
  stages: [value-range]
  link: {type: action-chunk, period: 5, overlap: true, upper_reward: last}
  below: {policy: chunk-player}
