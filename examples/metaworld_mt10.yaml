# One SAC policy for Meta-World's ten tasks, which a one-hot vector in the observation tells apart.
extends: sac
env: Meta-World/MT10
env_kwargs: {use_one_hot: true}
num_envs: 10  # one for each task
steps: 500000
agent:
  learner: {updates_per_step: 0.25}
eval: {every: 100000, episodes: 100}  # 10 of each task
video: {every: 500000}
