"""`her`, unchanged, on FetchSlide."""

from experiments import fetch
from experiments.harness import Variant

EXPERIMENT = fetch.experiment(
    "fetch_slide", [Variant("her", "her", "FetchSlide-v4", 150_000, seeds=[1])], every=10_000
)

if __name__ == "__main__":
    EXPERIMENT.main()
