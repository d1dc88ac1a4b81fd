"""The sweep folder: which runs it is to hold, and what became of their launches."""

import contextlib
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrl.core.errors import InputError
from hrl.run.storage import files

FORMAT = 1


@dataclass(frozen=True)
class Member:
    """One run of a sweep, and the files that the sweep keeps beside its run folder."""

    variant: str
    seed: int
    path: Path
    in_sweep: bool = True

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
    def job_file(self) -> Path:
        """Holds the id of its Slurm job."""
        return self.path.with_suffix(".job")


class SweepFolder:
    """Holds `sweep.json`, which lists the runs, and a run folder `VARIANT/seed-N` for each."""

    def __init__(self, path: Path) -> None:
        self.path, self.record_file = path, path / "sweep.json"
        self.record: dict[str, Any] = {"format": FORMAT, "runs": []}
        if self.record_file.exists():
            self.record = files.read_versioned(self.record_file, FORMAT)
        self._folders: dict[str, str] = {}
        self._taken = {child.name for child in path.glob("*")}

    def member(self, variant: str, seed: int) -> Member:
        if variant not in self._folders:
            self._folders[variant] = self._folder_name(variant)
            self._taken.add(self._folders[variant])
        return Member(variant, seed, self.path / self._folders[variant] / f"seed-{seed}")

    def _folder_name(self, variant: str) -> str:
        """The variant's own name if every file system can hold it, else a safe one with a hash.

        Some file systems ignore case, so of `her` and `HER` only the first gets its own name. A
        folder that exists keeps its name.
        """
        readable = re.sub(r"[^A-Za-z0-9_.]+", "-", variant)[-60:].strip("-.")
        hashed = f"{readable or 'variant'}.{hashlib.sha256(variant.encode()).hexdigest()[:6]}"
        if hashed in self._taken or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", variant):
            return hashed
        clashes = variant not in self._taken and variant.lower() in map(str.lower, self._taken)
        return hashed if clashes else variant

    def members(self) -> list[Member]:
        try:
            return [
                self.member(str(run["variant"]), int(run["seed"])) for run in self.record["runs"]
            ]
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{self.record_file} is damaged. Remove it, and sweep again."
            ) from None

    def add(self, members: list[Member]) -> None:
        """List more runs in `sweep.json`, after those of earlier launches."""
        every = dict.fromkeys([*self.members(), *members])
        self.record["runs"] = [{"variant": x.variant, "seed": x.seed} for x in every]
        files.write_json(self.record_file, self.record)
