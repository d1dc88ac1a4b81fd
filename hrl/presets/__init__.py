"""Presets and examples: the config files that come with hrl. A file's first line describes it."""

import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hrl.core import yaml_io

HERE = Path(__file__).parent
_PACKAGED_EXAMPLES = HERE.parent / "examples"
EXAMPLES = _PACKAGED_EXAMPLES if _PACKAGED_EXAMPLES.is_dir() else HERE.parents[1] / "examples"
"""The folder of the examples: inside the package in a wheel, and beside it in a clone."""


def files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(HERE.glob("*.yaml"))}


def summary(path: Path) -> str:
    return path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")


@dataclass
class Presets:
    """The presets of one run, sweep or search. Each stays as it was when it was first read."""

    kept: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The contents of each preset that has been read, by name."""
    applied: list[tuple[str, Any]] | None = None
    """Set if a run's resolved config stands in for its preset: the overrides that it includes."""

    def __contains__(self, name: str) -> bool:
        return name in self.kept or name in files()

    def read(self, name: str) -> dict[str, Any]:
        if name not in self.kept:
            self.kept[name] = yaml_io.read_file(files()[name])
        return copy.deepcopy(self.kept[name])
