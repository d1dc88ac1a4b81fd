"""One run of a sweep, in a process of its own, under any executor."""

import contextlib
import functools
import logging
import pkgutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrl.core import machine, secrets
from hrl.core.errors import InputError, RunError, Stopped, describe
from hrl.run import api
from hrl.store import files
from hrl.study.failures import CRASH
from hrl.study.folder import Member

STOPPED = (128 + signal.SIGINT, 128 + signal.SIGTERM, -signal.SIGINT, -signal.SIGTERM)
"""The exit statuses of a run that was asked to stop."""
WANDB_RUN_VARIABLES = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")
"""If jobs inherited these, they would all log to the same W&B run."""


@dataclass(frozen=True)
class Job:
    """A run to be trained. Its paths are absolute, so any machine that shares them can run it."""

    member: Member
    threads: int
    cores: int
    """The number of its threads and env workers together."""
    cwd: str
    import_path: tuple[str, ...]
    device: str = "cpu"
    gpu: int | None = None
    """Which of this machine's GPUs to use. On a cluster, the scheduler chooses."""
    until: str | None = None
    """The `module:function` that may end the run early, given its folder and its evaluations."""

    def arguments(self) -> dict[str, Any]:
        """Return the argument of `train`, as plain data for the child process."""
        member = self.member
        paths = {"config": member.config_file, "out": member.path, "error": member.error_file}
        return {key: str(path) for key, path in paths.items()} | {"until": self.until}

    def start(self) -> subprocess.Popen[bytes]:
        environment = machine.one_thread_each(self.threads) | {"HRL_CORES": str(self.cores)}
        for name in WANDB_RUN_VARIABLES:
            environment.pop(name, None)
        if self.gpu is not None:
            visible = environment.get("CUDA_VISIBLE_DEVICES")
            own = visible.split(",")[self.gpu] if visible else str(self.gpu)
            environment["CUDA_VISIBLE_DEVICES"] = own.strip()
        with self.member.log_file.open("ab") as log:
            return subprocess.Popen(
                machine.child_command(__name__, **self.arguments(), path=self.import_path),
                cwd=self.cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # the executor decides which signals to pass on
            )

    def record_exit(self, status: int) -> None:
        """Record the cause of a failure, if the process died before it could."""
        if status != 0 and status not in STOPPED and not self.member.error_file.exists():
            how = f"signal {-status}" if status < 0 else f"exit status {status}"
            hint = " It may have run out of memory." * (status == -signal.SIGKILL)
            self.fail(f"{CRASH} {how}.{hint}")

    def fail(self, cause: str) -> None:
        write_cause(self.member.error_file, cause)

    def run(self) -> int:
        """Train, and return the exit status. If interrupted, the run saves a checkpoint first."""
        with self.start() as process:
            try:
                while process.poll() is None:
                    time.sleep(0.1)
            finally:
                process.terminate()
                process.wait()
        self.record_exit(process.returncode)
        return process.returncode


def write_cause(error_file: Path, cause: str) -> None:
    with contextlib.suppress(OSError):  # on a full disk, the run shows as stopped instead
        files.write_text(error_file, secrets.mask(cause))


def serve(job: dict[str, Any]) -> None:
    """Run in the child process. If the executor is killed, save a checkpoint and stop."""
    machine.follow_parent(job["parent"], signal.SIGTERM)
    logging.basicConfig(format="hrl: %(message)s")
    logging.getLogger("hrl").setLevel(logging.INFO)
    while files.has_writer(Path(job["out"])):  # an earlier launch is still training this run
        time.sleep(1)
    sys.exit(train(job))


def train(job: dict[str, Any]) -> int:
    """Train the run that `Job.arguments` describes, and return an exit status."""
    out = Path(job["out"])
    until = functools.partial(pkgutil.resolve_name(job["until"]), out) if job["until"] else None
    try:
        api.train(job["config"], out=out, until=until)
    except Stopped as stop:
        return 128 + stop.signal
    except (InputError, RunError) as error:
        write_cause(Path(job["error"]), str(error))
        print(f"hrl: error: {secrets.mask(str(error))}", file=sys.stderr)
        return 1
    except Exception as error:
        write_cause(Path(job["error"]), describe(error))
        raise
    return 0
