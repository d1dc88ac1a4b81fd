# Three point mazes, scored on pairs of cells that need a detour, and on the env's random pairs.
# The detours are the longest paths on which steering straight at the goal fails. U has only six.
metrics: [eval/detour/success_any, eval/success_any]
eval:
  episodes: 60
  num_envs: 30
  # Success counts on any step, so an episode may end at the goal. Training keeps the default.
  env_kwargs: {continuing_task: false}
tasks:
  PointMaze_UMaze-v3:
    steps: 150_000
    eval.every: 10_000
    eval.scenarios.detour:
      - {reset_cell: [1, 1], goal_cell: [3, 1]}
      - {reset_cell: [3, 1], goal_cell: [1, 1]}
      - {reset_cell: [1, 2], goal_cell: [3, 1]}
      - {reset_cell: [3, 2], goal_cell: [1, 1]}
      - {reset_cell: [1, 2], goal_cell: [3, 2]}
      - {reset_cell: [3, 2], goal_cell: [1, 2]}
  PointMaze_Medium-v3:
    steps: 300_000
    eval.every: 20_000
    eval.scenarios.detour:
      - {reset_cell: [5, 1], goal_cell: [6, 5]}
      - {reset_cell: [6, 5], goal_cell: [1, 1]}
      - {reset_cell: [6, 5], goal_cell: [5, 1]}
      - {reset_cell: [4, 1], goal_cell: [6, 5]}
      - {reset_cell: [5, 1], goal_cell: [6, 6]}
      - {reset_cell: [6, 1], goal_cell: [6, 5]}
      - {reset_cell: [6, 5], goal_cell: [1, 2]}
      - {reset_cell: [6, 5], goal_cell: [1, 6]}
      - {reset_cell: [6, 5], goal_cell: [2, 1]}
      - {reset_cell: [6, 5], goal_cell: [4, 1]}
  PointMaze_Large-v3:
    steps: 300_000
    eval.every: 20_000
    eval.scenarios.detour:
      - {reset_cell: [3, 10], goal_cell: [7, 1]}
      - {reset_cell: [5, 4], goal_cell: [7, 1]}
      - {reset_cell: [7, 1], goal_cell: [3, 10]}
      - {reset_cell: [7, 1], goal_cell: [5, 4]}
      - {reset_cell: [7, 1], goal_cell: [7, 10]}
      - {reset_cell: [7, 10], goal_cell: [7, 1]}
      - {reset_cell: [2, 10], goal_cell: [7, 1]}
      - {reset_cell: [3, 9], goal_cell: [7, 1]}
      - {reset_cell: [3, 10], goal_cell: [7, 2]}
      - {reset_cell: [4, 10], goal_cell: [7, 1]}
