# Goal-conditioned implicit V-learning, for a dataset with any action space.
extends: gcbc
agent:
  learner: {type: gcivl, tau: 0.05}
  relabel:
    current: 0.2
    future: 0.5
    random_achieved: 0.3
    geometric: 0.99
    sets: {actor: {future: 1.0}}
  stages: [value-range]
paper: # OGBench (arXiv 2410.20092) and its code, added to gcbc's paper settings
  agent:
    learner: {tau: 0.005, layer_norm: after, actor: {type: mlp, hidden: [512, 512, 512], activation: gelu}}
    relabel: {past_end: last}
  by_env:
    antsoccer-* cube-* scene-* puzzle-*: {agent.learner.sharpness: 10}
    pointmaze-giant-* antmaze-giant-* humanoidmaze-*:
      agent.learner.gamma: 0.995
      agent.relabel.geometric: 0.995
    point*-stitch-* ant*-stitch-* humanoid*-stitch-*:
      agent.relabel.sets.actor: {future: 0.5, random_achieved: 0.5}
    antmaze-*-explore-*:
      agent.relabel.sets.actor: {future: 0, random_achieved: 1}
    pointmaze-* antmaze-* humanoidmaze-*: # a relabelled goal is reached only by the same state
      task: {radius: 0.000001, ends_at_goal: true}
