# Skew-Fit: HER that practises goals spread uniformly over the states reached so far.
extends: mega
agent:
  goals: {type: skew-fit}
