# The four tasks of the Fetch arm, with sparse rewards. Success counts on an episode's last step.
metrics: [eval/success]
eval: {episodes: 50}
tasks:
  FetchReach-v4: {steps: 10_000, eval: {every: 1_000}}
  FetchPush-v4: {steps: 150_000, eval: {every: 5_000}}
  FetchPickAndPlace-v4: {steps: 240_000, eval: {every: 10_000}}
  FetchSlide-v4: {steps: 300_000, eval: {every: 10_000}}
