# `legged-planner` with a map for each way in which the block has moved. It is shown the block.
extends: legged-planner
imports: [ant_push.py]
env: hrl/AntPush-v0
env_kwargs: {observe_block: true}
agent:
  policy:
    type: phase-planner
    entries: [29, 30]  # the block's displacement along x and y
    clearance: 10
    wander: 0.2
    frontier: 0.7
    guesses: true
    hops: 3
    patience: 60
  link: {hide: [29, 30]}
