# The planner under goal selection, for a point that crosses a whole cell in one step: its moves
# are short, it gives up on them soon, and the level below need not look ahead.
extends: planner
agent:
  goals: min-density
  policy:
    spacing: 0.3
    edge_power: 2
    hops: 2
    patience: 3
    max_landmarks: 2500
    refresh: 2000
    depth_first: false  # travel takes little time
    frontier: 0.5
    # With so little patience, moves fail everywhere. Were that charged for, a corridor would come
    # to cost more than a guess through its wall.
    stall_cost: 0
    guesses: false
  link: {travel: 1}
  below:
    learner: {gamma: 0.3}
    explore: [{type: gaussian, std: 0.1}, {type: epsilon, p: 0.02}, warmup]
