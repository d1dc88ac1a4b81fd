# Reach the pose in two goal pictures, from two cameras alone, on a frozen DINOv2 and a dataset.
extends: gcbc
env: camera_reach.py:CameraReach
steps: 6000
eval: {every: 6000, episodes: 50, num_envs: 1}
task:
  achieved_goal: cameras
  desired_goal: goal
  encoders:
    images: {model: facebook/dinov2-small, size: 56, grid: 2}
agent:
  learner: {hidden: [128, 128], batch_size: 128, lr: {start: 0.001, end: 0.0001, steps: 6000}}
  goal_inputs: [difference]
  relabel: {horizon: 3}
