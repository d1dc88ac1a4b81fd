"""`her`, unchanged, on FetchPickAndPlace, and with one part of it at a time taken back."""

from experiments import fetch
from experiments.harness import Variant

ENV = "FetchPickAndPlace-v4"
WITHOUT = {
    "plain-hindsight": {"agent.relabel.still_share": 1},
    "white-noise": {"agent.explore.0": {"type": "gaussian", "std": 0.28}},  # as large on average
    "fewer-updates": {"agent.learner.updates_per_step": 0.5},
}

EXPERIMENT = fetch.experiment(
    "fetch_pick",
    [
        Variant("her", "her", ENV, 200_000),
        *(Variant(name, "her", ENV, 100_000, x, seeds=[1]) for name, x in WITHOUT.items()),
    ],
    every=10_000,
)

if __name__ == "__main__":
    EXPERIMENT.main()
