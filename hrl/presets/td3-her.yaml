# TD3 with plain hindsight.
extends: ddpg-her
agent:
  learner: {type: td3}
