# METRA learns skills that travel far in every direction, without a reward. For continuous actions.
extends: diayn
agent:
  link: {skills: 2, vector: true}
  below:
    learner: {learn_temperature: true}
    stages: [metra]
