"""One run of a sweep, in a process of its own, under any executor."""

import contextlib
import functools
import logging
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrl.core import machine
from hrl.core.errors import InputError, RunError, Stopped, describe
from hrl.run import api
from hrl.store import files
from hrl.study.folder import Member
from hrl.study.search.pruning import stop_early

STOPPED = (128 + signal.SIGINT, 128 + signal.SIGTERM, -signal.SIGINT, -signal.SIGTERM)
"""The exit statuses of a run that was asked to stop."""
ONE_WANDB_RUN = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")
"""Variables that would make every job log to the same W&B run."""


@dataclass(frozen=True)
class Job:
    """A run to be trained. Its paths are absolute, so any machine that shares them can run it."""

    member: Member
    threads: int
    cores: int
    """Its threads and its env workers."""
    folder: str
    """The working directory."""
    path: tuple[str, ...]
    """Python's import path."""
    device: str = "cpu"
    gpu: int | None = None
    """Which of this machine's GPUs it is to use. On a cluster, the scheduler chooses."""
    search: Path | None = None
    """The folder of the search whose trial this is, if it is to stop once it is hopeless."""

    def request(self) -> dict[str, Any]:
        """What `train` needs, as plain data for the child process."""
        member = self.member
        paths = {"config": member.config_file, "out": member.path, "error": member.error_file}
        return {key: str(x) for key, x in (paths | {"search": self.search}).items() if x}

    def start(self) -> subprocess.Popen[bytes]:
        member, environment = self.member, machine.one_thread_each(self.threads)
        for name in ONE_WANDB_RUN:
            environment.pop(name, None)
        if self.gpu is not None:
            visible = environment.get("CUDA_VISIBLE_DEVICES")
            own = visible.split(",")[self.gpu] if visible else str(self.gpu)
            environment["CUDA_VISIBLE_DEVICES"] = own.strip()
        with member.log_file.open("ab") as log:
            return subprocess.Popen(
                machine.child_command(__name__, **self.request(), path=self.path),
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # signals are the executor's business
            )

    def ended(self, status: int) -> None:
        """Record the cause of a failure, if the process died before it could."""
        if status != 0 and status not in STOPPED and not self.member.error_file.exists():
            how = f"signal {-status}" if status < 0 else f"exit status {status}"
            hint = " It may have run out of memory." * (status == -signal.SIGKILL)
            self.fail(f"its process ended with {how}.{hint}")

    def fail(self, cause: str) -> None:
        with contextlib.suppress(OSError):
            self.member.error_file.write_text(cause, encoding="utf-8")

    def run(self) -> int:
        """Train, and return the exit status. If interrupted, the run saves a checkpoint first."""
        with self.start() as process:
            try:
                while process.poll() is None:
                    time.sleep(0.1)
            finally:
                process.terminate()
                process.wait()
        self.ended(process.returncode)
        return process.returncode


def serve(job: dict[str, Any]) -> None:
    """The child's side. If its executor is killed, it saves a checkpoint and stops."""
    machine.follow_parent(job["parent"], signal.SIGTERM)
    logging.basicConfig(format="hrl: %(message)s")
    logging.getLogger("hrl").setLevel(logging.INFO)
    while files.has_writer(Path(job["out"])):  # an earlier launch is still at it
        time.sleep(1)
    sys.exit(train(job))


def train(job: dict[str, Any]) -> int:
    """Train the run of a `Job.request`, record the cause if it fails, and return an exit status."""
    out = Path(job["out"])
    until = functools.partial(stop_early, Path(job["search"]), out) if "search" in job else None
    try:
        api.train(job["config"], out=out, until=until)
    except Stopped as stop:
        return 128 + stop.signal
    except Exception as error:
        expected = isinstance(error, InputError | RunError)
        Path(job["error"]).write_text(str(error) if expected else describe(error), encoding="utf-8")
        if not expected:
            raise
        print(f"hrl: error: {error}", file=sys.stderr)
        return 1
    return 0
