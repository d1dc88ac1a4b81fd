"""From a variant's config to the jobs that train it. Sweeps and searches share these steps."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hrl.config.run import RunConfig
from hrl.core import code, machine, yaml_io
from hrl.core.errors import InputError
from hrl.run import runner
from hrl.store import files
from hrl.store.folder import RunFolder
from hrl.study import versions
from hrl.study.executors import Check, Executor
from hrl.study.folder import Member
from hrl.study.job import Job
from hrl.study.status import status_of

log = logging.getLogger("hrl")


def own_config(config: RunConfig, member: Member, group: str) -> RunConfig:
    """The config of one run: its variant's, with its seed and its name in W&B."""
    names = {"group": config.wandb.group or group, "name": member.title}
    collect = config.collect
    if collect.has_workers and collect.workers is None and not collect.asynchronous:
        collect = collect.model_copy(update={"workers": 1})  # spare cores are for other runs
    wandb = config.wandb.model_copy(update=names)
    return config.model_copy(update={"seed": member.seed, "wandb": wandb, "collect": collect})


def rehearse(config: RunConfig, here: bool) -> None:
    """Raise what a run would about its input, and if it is to run `here`, about this machine."""
    code.require_importable(config.to_data(), "run of a sweep")
    runner.rehearse(config, here)


def records(members: list[Member]) -> Iterator[tuple[versions.Key, dict[str, Any]]]:
    """The variant and task, and the `run.json`, of each run that has one."""
    for member in members:
        with contextlib.suppress(InputError):
            yield (member.variant, member.task), RunFolder.existing(member.path).record


def prepare(member: Member, config: RunConfig, search: Path | None = None) -> Job:
    """Write a run's config beside its folder, and return the job that trains it."""
    member.path.parent.mkdir(parents=True, exist_ok=True)
    member.error_file.unlink(missing_ok=True)
    # Every executor shows a run only the GPU that it is to use, which is then number 0.
    data = config.to_data() | {"device": config.device.partition(":")[0]}
    files.write_text(member.config_file, yaml_io.to_text(data))
    where = str(Path.cwd()), machine.import_path()
    return Job(member, config.threads, cores(config), *where, config.device, search=search)


def cores(config: RunConfig) -> int:
    return config.threads + config.collect.worker_count(config.num_envs)


def run_all(jobs: list[Job], executor: Executor, out: Path, check: Check) -> None:
    """Run the jobs, and log how each one ends."""
    with contextlib.closing(executor.execute(jobs, out, check)) as ended:
        for number, job in enumerate(ended if jobs else (), 1):
            found = status_of(job.member)
            cause = f": {found.cause}" if found.cause else ""
            log.info("[%d/%d] %s: %s%s", number, len(jobs), job.member.title, found.state, cause)
