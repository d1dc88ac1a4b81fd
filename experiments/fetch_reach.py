"""`her`, unchanged, on FetchReach."""

from experiments import fetch
from experiments.harness import Variant

EXPERIMENT = fetch.experiment(
    "fetch_reach", [Variant("her", "her", "FetchReach-v4", 10_000)], every=1_000
)

if __name__ == "__main__":
    EXPERIMENT.main()
