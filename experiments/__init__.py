"""The experiments behind docs/results.md. Run one as `python -m experiments NAME`.

Each section of that page is a module here, with a list `EXPERIMENTS` and a folder of the same
name in `results/`.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the benchmark's peers import this package, and must not pay for hrl
    from experiments.harness import Experiment, Measurement

HERE = Path(__file__).parent
ROOT, RESULTS = HERE.parent, HERE / "results"
SECTIONS = (
    "floors", "hindsight", "hierarchies", "subtasks", "options", "curiosity", "learners",
    "datasets", "timing", "robustness", "suite", "ogbench", "tuning",
)  # fmt: skip


def catalogue() -> dict[str, tuple[str, "Experiment | Measurement"]]:
    """Every experiment by name, with its section."""
    return {
        experiment.name: (section, experiment)
        for section in SECTIONS
        for experiment in importlib.import_module(f"experiments.{section}").EXPERIMENTS
    }


class _DottedNames:
    """Lets `python -m experiments.NAME` stand for `python -m experiments NAME`."""

    @staticmethod
    def find_spec(module: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, name = module.rpartition(".")
        if package == __name__ and any(RESULTS.glob(f"*/{name}.csv")):
            return importlib.util.spec_from_file_location(module, HERE / "__main__.py")
        return None


sys.meta_path.append(_DottedNames)
