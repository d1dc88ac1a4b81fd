"""`her`, unchanged, on FetchPush."""

from experiments import fetch
from experiments.harness import Variant

EXPERIMENT = fetch.experiment(
    "fetch_push", [Variant("her", "her", "FetchPush-v4", 150_000)], every=5_000
)

if __name__ == "__main__":
    EXPERIMENT.main()
