# One DQN says what to do next, in words, and another learns to follow such instructions.
env: MiniGrid-DoorKey-5x5-v0
steps: 30_000
num_envs: 16
task:
  desired_goal: text
  achieved_goal: hrl.envs.adapters.minigrid:achieved
agent:
  learner: {type: dqn, gamma: 0.8, tau: 0.02, hidden: [64], batch_size: 64, updates_per_step: 0.25, start: 200}
  goal_inputs: [goal]
  explore: [{type: epsilon, p: {start: 1.0, end: 0.1, steps: 2000}}]
  capacity: 30_000
  link:
    type: instruction
    period: 10
    sentences:
      - pick up the yellow key
      - open the yellow door
      - use the key to open the door and then get to the goal
  below:
    learner: {type: dqn, gamma: 0.9, tau: 0.02, hidden: [128], batch_size: 64, updates_per_step: 0.125}
    goal_inputs: [goal]
    network: {film: true}
    relabel: her-words
    stages: [value-range]
    explore: [{type: epsilon, p: {start: 1.0, end: 0.1, steps: 15_000}}]
    capacity: 30_000
