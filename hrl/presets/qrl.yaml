# Quasimetric RL, for a dataset. It learns shortest-path distances, with no reward or discount.
extends: gcbc
steps: 10_000
agent:
  learner:
    type: qrl
    size: 32
    far: 200 # a larger one neglects near pairs
    lr: 0.002
    multiplier_lr: 0.01
    activation: gelu # the actor follows the distance's gradient, which must be smooth
    layer_norm: after
  network: {octaves: 2} # tells the two sides of a wall apart
  relabel: {future: 0, random_achieved: 1.0, sets: {actor: {future: 0.5, random_achieved: 0.5}}}
  losses: [{type: cloning, weight: 0.003}] # with less, the actor leaves the data
paper: # OGBench (arXiv 2410.20092) and its code, added to gcbc's paper settings
  steps: 1_000_000
  agent:
    learner: {size: 512, far: 500, lr: 0.0003, multiplier_lr: null, actor: {type: mlp, hidden: [512, 512, 512], activation: gelu}}
    network: {octaves: 0}
    relabel: {sets: {actor: {future: 1.0, random_achieved: 0}}}
    losses: [{type: cloning, weight: 0.003, gaussian: true}]
  by_env:
    pointmaze-*: {agent.losses.0.weight: 0.0003}
    antmaze-* antsoccer-*: {agent.losses.0.weight: 0.003}
    antmaze-*-explore-*:
      agent.losses.0.weight: 0.001
      agent.relabel.sets.actor: {future: 0, random_achieved: 1}
    humanoidmaze-*: {agent.losses.0.weight: 0.001}
    cube-*-play-* scene-play-* puzzle-*-play-*: {agent.losses.0.weight: 0.3}
    cube-*-noisy-* scene-noisy-* puzzle-*-noisy-*: {agent.losses.0.weight: 0.03}
    point*-stitch-* ant*-stitch-* humanoid*-stitch-*:
      agent.relabel.sets.actor: {future: 0.5, random_achieved: 0.5}
