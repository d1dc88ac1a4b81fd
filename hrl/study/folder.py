"""The sweep folder: which runs it is to hold, and what became of their launches."""

import contextlib
import hashlib
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hrl.core.config import parse
from hrl.core.errors import InputError
from hrl.store import files, formats
from hrl.study.suites import Suite

FORMAT = formats.VERSIONS["sweep"]
"""Format 2 adds a suite. A sweep without one is still written in format 1."""
SEARCH_FILE, FINALISTS = "search.json", "finalists"
"""What a search adds to the sweep of its trials: its record, and a sweep of the best of them."""


@dataclass(frozen=True)
class Member:
    """One run of a sweep, and the files that the sweep keeps beside its run folder."""

    variant: str
    seed: int
    path: Path
    in_sweep: bool = True
    task: str | None = None
    """Its name in the sweep's suite, if there is one."""
    suite: Suite | None = field(default=None, compare=False)

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [self.variant, self.task, f"seed {self.seed}"]))

    def error(self) -> str | None:
        with contextlib.suppress(OSError):
            return self.error_file.read_text(encoding="utf-8") if self.in_sweep else None
        return None

    @property
    def config_file(self) -> Path:
        return self.path.with_suffix(".yaml")

    @property
    def log_file(self) -> Path:
        return self.path.with_suffix(".log")

    @property
    def error_file(self) -> Path:
        """Holds the cause if its last launch failed, even where the run had no time to say."""
        return self.path.with_suffix(".error")

    @property
    def pruned_file(self) -> Path:
        """Exists if a search has stopped it early, as hopeless."""
        return self.path.with_suffix(".pruned")

    @property
    def job_file(self) -> Path:
        """Holds the id of its Slurm job."""
        return self.path.with_suffix(".job")


class SweepFolder:
    """Holds `sweep.json`, which lists the runs, and a run folder for each.

    That is `VARIANT/seed-N`, or in a suite `VARIANT/TASK/seed-N`.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.record_file = path, path / "sweep.json"
        self.record: dict[str, Any] = {"format": 1, "runs": []}
        if self.record_file.exists():
            self.record = formats.open_json(self.record_file, "sweep")
        self._folders: dict[Path, dict[str, Path]] = {}
        self._taken: dict[Path, set[str]] = {}
        with self._reading():
            self.suite = parse(Suite, self.record["suite"]) if "suite" in self.record else None

    @property
    def group(self) -> str:
        """The W&B group of its runs."""
        return self.record.setdefault("group", f"{self.path.name}-{secrets.token_hex(3)}")

    def use(self, suite: Suite | None) -> None:
        """Choose the suite of the runs to come. A folder holds one suite, or none."""
        then, now = (f"the suite {x.name}" if x else "no suite" for x in (self.suite, suite))
        if self.record.get("runs") and then != now:
            raise InputError(
                f"{self.path} holds a sweep of {then}, and this is one of {now}. Choose another "
                "--out: one report can take both folders."
            )
        if suite is not None:
            self.suite = suite
            self.record |= {"format": FORMAT, "suite": suite.model_dump(mode="json")}

    def member(self, variant: str, seed: int, task: str | None = None) -> Member:
        folder = self._folder(self.path, variant)
        if task is not None:
            folder = self._folder(folder, task)
        return Member(variant, seed, folder / f"seed-{seed}", task=task, suite=self.suite)

    def _folder(self, parent: Path, name: str) -> Path:
        if parent not in self._folders:
            self._folders[parent], self._taken[parent] = {}, {x.name for x in parent.glob("*")}
        known, taken = self._folders[parent], self._taken[parent]
        if name not in known:
            known[name] = parent / _folder_name(name, taken)
            taken.add(known[name].name)
        return known[name]

    def members(self) -> list[Member]:
        with self._reading():
            return [
                self.member(str(run["variant"]), int(run["seed"]), run.get("task"))
                for run in self.record["runs"]
            ]

    def add(self, members: list[Member]) -> None:
        """List more runs in `sweep.json`, after those of earlier launches."""
        self.record["runs"] = [
            {"variant": x.variant, "seed": x.seed} | ({"task": x.task} if x.task else {})
            for x in dict.fromkeys([*self.members(), *members])
        ]
        files.write_json(self.record_file, self.record)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{self.record_file} is damaged. Remove it, and sweep again."
            ) from None


def _folder_name(name: str, taken: set[str]) -> str:
    """The name itself if every file system can hold it, else a safe one with a hash.

    Some file systems ignore case, so of `her` and `HER` only the first gets its own name. A folder
    that exists keeps its name.
    """
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[-60:].strip("-.")
    hashed = f"{readable or 'variant'}.{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    if hashed in taken or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
        return hashed
    clashes = name not in taken and name.lower() in map(str.lower, taken)
    return hashed if clashes else name
