# Skew-Fit: hindsight, while practising goals spread evenly over all that was reached.
extends: mega
agent:
  goals: {type: skew-fit}
