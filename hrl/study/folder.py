"""A sweep's folder: the list of its runs, and where each of them is."""

import contextlib
import hashlib
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

import pydantic

from hrl.core.errors import InputError
from hrl.core.secrets import mask
from hrl.run import kept_presets
from hrl.store import files, formats
from hrl.study.suites import Suite

SEARCH_FILE, FINALISTS = "search.json", "finalists"
"""What a search adds to the sweep of its trials: its record, and a sweep of the best trials."""


@dataclass(frozen=True)
class Member:
    """One run of a sweep, and the files that the sweep keeps beside the run's folder."""

    variant: str
    seed: int
    path: Path
    in_sweep: bool = True
    task: str | None = None
    """The name of its task in the sweep's suite, if there is one."""
    suite: Suite | None = field(default=None, compare=False)

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [self.variant, self.task, f"seed {self.seed}"]))

    @property
    def config_file(self) -> Path:
        return self.path.with_suffix(".yaml")

    @property
    def log_file(self) -> Path:
        return self.path.with_suffix(".log")

    @property
    def error_file(self) -> Path:
        """Holds the cause if the last launch failed, even if the run could not record it."""
        return self.path.with_suffix(".error")

    @property
    def pruned_file(self) -> Path:
        """Exists if a search has stopped the run early."""
        return self.path.with_suffix(".pruned")

    @property
    def job_file(self) -> Path:
        """Holds the id of the run's Slurm job."""
        return self.path.with_suffix(".job")

    def error(self) -> str | None:
        with contextlib.suppress(OSError):
            return self.error_file.read_text(encoding="utf-8") if self.in_sweep else None
        return None


class _Entry(pydantic.BaseModel):
    variant: str
    seed: int
    task: str | None = None


class _SweepRecord(pydantic.BaseModel):
    """The contents of `sweep.json`."""

    runs: list[_Entry]
    group: str | None = None
    suite: Suite | None = None


class SweepFolder:
    """Holds `sweep.json`, and each run as `VARIANT/seed-N` or `VARIANT/TASK/seed-N`."""

    def __init__(self, path: Path) -> None:
        self.path, self.record_file = path, path / "sweep.json"
        record, is_new = _SweepRecord(runs=[]), not self.record_file.exists()
        if not is_new:
            record = _SweepRecord(**formats.open_json(self.record_file, "sweep", _SweepRecord))
        self._runs, self.suite = record.runs, record.suite
        self.group = record.group or f"{path.name}-{secrets.token_hex(3)}"
        """The W&B group of the runs."""
        self.presets = kept_presets.read(path)
        self.keeps_presets = is_new or (path / kept_presets.FILE).exists()
        self._folders: dict[Path, dict[str, Path]] = {}
        self._taken: dict[Path, set[str]] = {}
        self._stored_names = {_without_secrets(run.variant): run.variant for run in self._runs}

    def use(self, suite: Suite | None) -> None:
        """Set the suite of the runs to come. A folder holds at most one suite."""
        old, new = (f"the suite {x.name}" if x else "no suite" for x in (self.suite, suite))
        if self._runs and old != new:
            raise InputError(
                f"{self.path} holds a sweep of {old}, and this is one of {new}. Choose another "
                "--out: one report can take both folders."
            )
        self.suite = suite

    def member(self, variant: str, seed: int, task: str | None = None) -> Member:
        variant = _without_secrets(variant)
        folder = self._folder(self.path, self._stored_names.get(variant, variant))
        if task is not None:
            folder = self._folder(folder, task)
        return Member(variant, seed, folder / f"seed-{seed}", task=task, suite=self.suite)

    def members(self) -> list[Member]:
        return [self.member(run.variant, run.seed, run.task) for run in self._runs]

    def add(self, members: list[Member]) -> None:
        """List more runs in `sweep.json`, after those of earlier launches."""
        self._runs = [
            _Entry(variant=self._stored_names.get(x.variant, x.variant), seed=x.seed, task=x.task)
            for x in dict.fromkeys([*self.members(), *members])
        ]
        if self.keeps_presets:
            kept_presets.write(self.path, self.presets)
        record = _SweepRecord(runs=self._runs, group=self.group, suite=self.suite)
        data = record.model_dump(mode="json", exclude_none=True)
        files.write_json(self.record_file, {"format": formats.VERSIONS["sweep"], **data})

    def _folder(self, parent: Path, name: str) -> Path:
        if parent not in self._folders:
            self._folders[parent], self._taken[parent] = {}, {x.name for x in parent.glob("*")}
        known, taken = self._folders[parent], self._taken[parent]
        if name not in known:
            known[name] = parent / _folder_name(name, taken)
            taken.add(known[name].name)
        return known[name]


def _without_secrets(variant: str) -> str:
    """Mask a variant's name. A short checksum keeps apart names that differ only in a secret."""
    masked = mask(variant)
    if masked == variant or re.search(r"\*\*\*.* #[0-9a-f]{4}$", variant):
        return variant
    return f"{masked} #{hashlib.sha256(variant.encode()).hexdigest()[:4]}"


def _folder_name(name: str, taken: set[str]) -> str:
    """Return the name itself if every file system can hold it, or else a safe one with a hash.

    Some file systems ignore case, so of `her` and `HER` only the first gets its own name. A folder
    that exists keeps its name.
    """
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[-60:].strip("-.")
    hashed = f"{readable or 'variant'}.{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    if hashed in taken or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name):
        return hashed
    clashes = name not in taken and name.lower() in map(str.lower, taken)
    return hashed if clashes else name
