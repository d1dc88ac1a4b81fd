# A planner over a graph of landmarks, with a learned low-level controller. For navigation.
steps: 60_000
num_envs: 10
agent:
  policy: {type: planner, stall_cost: 20, max_delay: 4, guesses: true, depth_first: true, frontier: 0.65}
  link: {type: subgoal, period: 1, travel: 25, max_radii: 6, reward: progress, hide_position: true}
  below:
    learner: {type: ddpg, gamma: 0.9, tau: 0.05, hidden: [64, 64], layer_norm: true, updates_per_step: 0.1}
    normalizer: running
    goal_inputs: [difference]
    relabel: nearby
    stages: [value-range]
    losses: [{type: action-penalty, weight: 0.02}]
    explore:
      - {type: gaussian, std: 0.2}
      - {type: epsilon, p: 0.02, hold: 5}
      - warmup
