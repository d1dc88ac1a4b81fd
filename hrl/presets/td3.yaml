# Twin delayed DDPG, for continuous actions.
extends: ddpg
agent:
  learner: {type: td3}
