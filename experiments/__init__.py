"""The experiments behind docs/results.md. Run one as `python -m experiments NAME`.

Each section of that page is a module here, with a list `EXPERIMENTS` and a folder of the same
name in `results/`.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the benchmark's peers import this package, and must not import hrl
    from experiments.harness import Experiment, Measurement

HERE = Path(__file__).parent
ROOT, RESULTS = HERE.parent, HERE / "results"
SECTIONS = (
    "floors", "manipulation", "hindsight", "hierarchies", "subtasks", "options", "curiosity",
    "learners", "datasets", "timing", "robustness", "suite", "ogbench", "tuning", "inputs",
)  # fmt: skip


def catalogue() -> dict[str, tuple[str, "Experiment | Measurement"]]:
    """Every experiment by name, with its section."""
    return {
        experiment.name: (section, experiment)
        for section in SECTIONS
        for experiment in importlib.import_module(f"experiments.{section}").EXPERIMENTS
    }
