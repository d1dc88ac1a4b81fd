"""The names of OGBench's datasets, each of which stands for an env and a file."""

import re
from dataclasses import dataclass
from typing import Any

from hrl.core.errors import InputError

_MAZES = ("medium", "large", "giant", "teleport")
_ARMS = (
    "cube-single", "cube-double", "cube-triple", "cube-quadruple", "scene",
    "puzzle-3x3", "puzzle-4x4", "puzzle-4x5", "puzzle-4x6",
)  # fmt: skip
_ALSO_VISUAL = [
    *(f"antmaze-{x}-{kind}" for kind in ("navigate", "stitch") for x in _MAZES),
    *(f"antmaze-{x}-explore" for x in ("medium", "large", "teleport")),
    *(f"humanoidmaze-{x}-{kind}" for kind in ("navigate", "stitch") for x in _MAZES[:3]),
    *(f"{x}-{kind}" for kind in ("play", "noisy") for x in _ARMS),
]
DATASETS = [
    *(f"pointmaze-{x}-{kind}-v0" for kind in ("navigate", "stitch") for x in _MAZES),
    *(f"antsoccer-{x}-{kind}-v0" for kind in ("navigate", "stitch") for x in ("arena", "medium")),
    *(f"powderworld-{x}-play-v0" for x in ("easy", "medium", "hard")),
    *(f"{prefix}{x}-v0" for prefix in ("", "visual-") for x in _ALSO_VISUAL),
]
_PARTS = re.compile(r"(?:ogbench:)?(.+?)-([a-z]+)(?:(-singletask(?:-task[1-5])?)|(-oraclerep))?-v0")


@dataclass(frozen=True)
class Name:
    """The parts of a name such as `cube-double-play-singletask-task2-v0`."""

    family: str
    """The env's family, such as `cube-double`."""
    kind: str
    """The kind of data, such as `play`."""
    task: str = ""
    """A suffix such as `-singletask-task2`, or nothing where the env sets goals."""
    oracle_goals: bool = False
    """Whether goals are only the coordinates that decide success, as under `-oraclerep`."""

    @property
    def env(self) -> str:
        return f"{self.family}{self.task}-v0"

    @property
    def dataset(self) -> str:
        """All tasks of an env share one file, which has this name."""
        return f"{self.family}-{self.kind}-v0"


def read(text: Any) -> Name | None:
    """The dataset that an `env` names, or None if it names none."""
    found = _PARTS.fullmatch(text) if isinstance(text, str) else None
    if found is None:
        return None
    family, kind, task, oracle = found.groups("")
    if (name := Name(family, kind, task, bool(oracle))).dataset not in DATASETS:
        return None
    if oracle and family.startswith(("visual", "powderworld")):
        raise InputError(
            f"{text}: goals as coordinates need observations that hold them, and these are images. "
            f"Use {name.dataset}."
        )
    return name
