# Goal-conditioned implicit Q-learning, for a dataset.
extends: gcbc
agent:
  # With one-step targets, the values of small networks lead straight through walls.
  learner: {type: gciql, tau: 0.05, squash: clip, n_step: 3}
  relabel:
    current: 0.2
    future: 0.5
    random_achieved: 0.3
    geometric: 0.99
    sets: {actor: {future: 1.0}}
  stages: [value-range]
  losses: [{type: cloning, weight: 0.003}]
paper: # OGBench (arXiv 2410.20092) and its code, added to gcbc's paper settings
  agent:
    learner: {tau: 0.005, n_step: 1, layer_norm: after, actor: {type: mlp, hidden: [512, 512, 512], activation: gelu}}
    relabel: {past_end: last}
    losses: [{type: cloning, weight: 0.3, gaussian: true}]
  by_env:
    pointmaze-*: {agent.losses.0.weight: 0.003}
    antmaze-*-explore-*:
      agent.losses.0.weight: 0.01
      agent.relabel.sets.actor: {future: 0, random_achieved: 1}
    humanoidmaze-* antsoccer-*: {agent.losses.0.weight: 0.1}
    cube-*-play-* scene-play-* puzzle-*-play-*: {agent.losses.0.weight: 1.0}
    cube-*-noisy-* scene-noisy-* puzzle-*-noisy-*: {agent.losses.0.weight: 0.03}
    pointmaze-giant-* antmaze-giant-* humanoidmaze-*:
      agent.learner.gamma: 0.995
      agent.relabel.geometric: 0.995
    point*-stitch-* ant*-stitch-* humanoid*-stitch-*:
      agent.relabel.sets.actor: {future: 0.5, random_achieved: 0.5}
    pointmaze-* antmaze-* humanoidmaze-*: # a relabelled goal is reached only by the same state
      task: {radius: 0.000001, ends_at_goal: true}
