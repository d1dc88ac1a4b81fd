# A new master over the frozen skills of a `diayn` run. Name that run with agent.below.load=RUN.
num_envs: 20
agent:
  learner: {type: dqn, gamma: 0.93, tau: 0.02, hidden: [128, 128], layer_norm: true, batch_size: 128, start: 200}
  normalizer: running
  goal_inputs: [achieved, goal, difference]
  relabel: {type: her, future: 0.6, random_task: 0.2}
  stages: [value-range]
  explore: [{type: epsilon, p: 0.3}, warmup]
  link: {type: latent, skills: 8, period: 6, upper_reward: last}
  below: {frozen: true}
