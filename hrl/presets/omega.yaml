# OMEGA: MEGA that shifts to the task's own goals as they come within reach.
extends: mega
agent:
  goals: {omega: true, omega_bias: -5}
paper: # added to mega's paper settings
  agent:
    goals: {omega_bias: -3}
