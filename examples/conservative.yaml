# Conservative Q-learning on a dataset. Add `agent.losses=null` for plain TD3.
imports: [conservative.py]
env: conservative.py:Rails
steps: 1000
agent:
  learner: {type: td3, gamma: 0.9, hidden: [32, 32], batch_size: 64, lr: 0.003, tau: 0.05}
  losses: conservative
