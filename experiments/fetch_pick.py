"""`her`, unchanged, on FetchPickAndPlace."""

from experiments import fetch
from experiments.harness import Variant

EXPERIMENT = fetch.experiment(
    "fetch_pick", [Variant("her", "her", "FetchPickAndPlace-v4", 240_000)], every=10_000
)

if __name__ == "__main__":
    EXPERIMENT.main()
