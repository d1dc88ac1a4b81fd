# OMEGA: as MEGA, but it moves over to the task's own goals as they come within reach.
extends: mega
agent:
  goals: {omega: true}
