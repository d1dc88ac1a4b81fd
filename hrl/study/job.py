"""One run of a sweep, in a process of its own, under any executor."""

import contextlib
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
from hrl.run.storage import files
from hrl.study.folder import Member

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

    def start(self) -> subprocess.Popen[bytes]:
        member, environment = self.member, machine.one_thread_each(self.threads)
        for name in ONE_WANDB_RUN:
            environment.pop(name, None)
        if self.gpu is not None:
            visible = environment.get("CUDA_VISIBLE_DEVICES")
            own = visible.split(",")[self.gpu] if visible else str(self.gpu)
            environment["CUDA_VISIBLE_DEVICES"] = own.strip()
        what = {"config": str(member.config_file), "out": str(member.path), "path": self.path}
        with member.log_file.open("ab") as log:
            return subprocess.Popen(
                machine.child_command(__name__, **what, error=str(member.error_file)),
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
    try:
        api.train(job["config"], out=job["out"])
    except Stopped as stop:
        sys.exit(128 + stop.signal)
    except Exception as error:
        expected = isinstance(error, InputError | RunError)
        Path(job["error"]).write_text(str(error) if expected else describe(error), encoding="utf-8")
        if not expected:
            raise
        sys.exit(f"hrl: error: {error}")
