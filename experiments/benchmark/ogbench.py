"""Offline HIQL beside OGBench's JAX code, which is no package and so is not run here."""

from collections.abc import Iterator

from experiments.benchmark.cases import STEPS
from experiments.benchmark.race import race
from experiments.benchmark.settings import Settings
from experiments.harness import Row

ON_AN_H100 = 240
"""OGBench's updates a second with 3x512 networks and batches of 1,024, measured once."""


def beside_ogbench(name: str, settings: Settings) -> Iterator[Row]:
    """The race and, on a GPU, each of our rates over that figure."""
    for row in race(name, settings):
        yield row
        who = row["what"].removeprefix(f"{name}: {STEPS}, ")
        if settings.device == "cuda" and who in ("hrl", "hrl with TF32"):
            what = f"{who} over OGBench's {ON_AN_H100} updates a second (an H100, not run here)"
            ratios = {key: row[key] / ON_AN_H100 for key in ("median", "least", "most")}
            yield {"what": f"{name}: {what}", **ratios}
