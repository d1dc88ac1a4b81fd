"""`her` on FetchPush with one part of it at a time taken back. `fetch_push` has the whole."""

from experiments import fetch
from experiments.harness import Variant

WITHOUT = {
    "plain-hindsight": {"agent.relabel.still_share": 1},
    "white-noise": {"agent.explore.0": {"type": "gaussian", "std": 0.28}},  # as large on average
    "fewer-updates": {"agent.learner.updates_per_step": 0.5},
}

EXPERIMENT = fetch.experiment(
    "ablations",
    [Variant(name, "her", "FetchPush-v4", 90_000, x, seeds=[1]) for name, x in WITHOUT.items()],
    every=5_000,
)

if __name__ == "__main__":
    EXPERIMENT.main()
