# OMEGA: as MEGA, but it moves over to the task's own goals as they come within reach.
extends: mega
agent:
  goals: {omega: true, omega_bias: -5}
paper: # over that of mega
  agent:
    goals: {omega_bias: -3}
