"""The sweep folder: which runs it is to hold, and what became of their launches."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrl.core.errors import InputError
from hrl.run.storage import files
from hrl.study.plan import folder_name

FORMAT = 1


@dataclass(frozen=True)
class Member:
    """One run of a sweep. Its launch leaves files beside its run folder."""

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
        """Why its last launch failed, which the run itself may not have lived to say."""
        return self.path.with_suffix(".error")

    @property
    def job_file(self) -> Path:
        """Its job in a cluster's queue."""
        return self.path.with_suffix(".job")


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.record_file = path, path / "sweep.json"
        self.record: dict[str, Any] = {"format": FORMAT, "runs": []}
        if self.record_file.exists():
            self.record = files.read_versioned(self.record_file, FORMAT)

    def member(self, variant: str, seed: int) -> Member:
        return Member(variant, seed, self.path / folder_name(variant) / f"seed-{seed}")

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
        """Runs of earlier launches stay listed."""
        every = dict.fromkeys([*self.members(), *members])
        self.record["runs"] = [{"variant": x.variant, "seed": x.seed} for x in every]
        files.write_json(self.record_file, self.record)
