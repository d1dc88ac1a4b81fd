# The planner on the large maze, scored on random pairs and filmed from corner to corner.
extends: planner
env: PointMaze_Large-v3
eval:
  every: 10_000
  env_kwargs: {continuing_task: false}
  scenarios:
    far: {reset_cell: [1, 1], goal_cell: [7, 10]}
video: {scenario: far, episodes: 1}
