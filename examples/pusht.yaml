# SAC on PushT, from the positions of the pusher and of the T's corners.
extends: sac
env: gym_pusht/PushT-v0
env_kwargs: {obs_type: environment_state_agent_pos}
steps: 200000
num_envs: 4
agent:
  learner: {updates_per_step: 0.25}
eval: {every: 20000}
log: {info: [coverage]}
