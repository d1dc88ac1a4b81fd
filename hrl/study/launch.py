"""The steps from a variant's config to the jobs that train it. Sweeps and searches share them."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hrl.config.run import RunConfig
from hrl.core import code, machine, yaml_io
from hrl.core.config import parse
from hrl.core.errors import InputError, OtherConfig
from hrl.presets import Presets
from hrl.run import kept_presets, resume, runner, user_code
from hrl.store import files
from hrl.store.folder import RunFolder
from hrl.study.executors import Check, Executor
from hrl.study.folder import Member, SweepFolder
from hrl.study.job import Job
from hrl.study.status import status_of

log = logging.getLogger("hrl")


def run_config(config: RunConfig, member: Member, group: str) -> RunConfig:
    """Return the config of one run: its variant's, with its own seed and its name in W&B."""
    names = {"group": config.wandb.group or group, "name": member.title}
    collect = config.collect
    if collect.has_workers and collect.workers is None and not collect.asynchronous:
        collect = collect.model_copy(update={"workers": 1})  # spare cores are for other runs
    wandb = config.wandb.model_copy(update=names)
    return config.model_copy(update={"seed": member.seed, "wandb": wandb, "collect": collect})


def presets_for(
    earlier: Sequence[Member], configure: Callable[[Presets], RunConfig], folder: SweepFolder
) -> Presets:
    """Return the presets that a variant began with, given the runs of its earlier launches.

    They are those that the sweep keeps. If it keeps none, a run's config stands in for them.
    """
    if folder.keeps_presets or not earlier:
        return folder.presets
    member = next((x for x in earlier if RunFolder(x.path).config_file.exists()), earlier[0])
    run, today = RunFolder(member.path), None
    if not (has_started := run.config_file.exists()):
        run.config_file = member.config_file

    def require_same(config: RunConfig) -> None:
        if has_started:
            resume.check(run, run_config(config, member, folder.group))
        elif config.agent != parse(RunConfig, run.config()).agent:
            raise OtherConfig

    with contextlib.suppress(InputError):
        require_same(today := configure(folder.presets))
        return folder.presets
    with contextlib.suppress(InputError):
        require_same(configure(own := kept_presets.config_as_preset(run, today)))
        return own
    return folder.presets  # the command has changed, which the check of its runs will report


def dry_run(config: RunConfig, local: bool) -> None:
    """Raise the errors that the run would about its input and, if `local`, about this machine."""
    code.require_importable(config.to_data(), "run of a sweep")
    runner.dry_run(config, local)


def warn_of_edits(configs: Mapping[Member, RunConfig]) -> None:
    """Say which of the user's files differ from those that trained these earlier runs."""
    distinct = {id(config): config for config in configs.values()}
    hashes, counts = {key: user_code.hashes(x) for key, x in distinct.items()}, Counter[str]()
    for member, config in configs.items():
        with contextlib.suppress(InputError):
            if (last := user_code.history(RunFolder.open(member.path).record)[-1]) is not None:
                counts[user_code.edits(last, hashes[id(config)])] += 1
    for edits in filter(None, counts):
        log.warning(
            "your code has changed since %d run(s) of this sweep were trained: %s. Finished runs "
            "are not trained again, and are reported apart from runs of the new code. To train "
            "all with the new code, choose another --out.",
            counts[edits], edits,
        )  # fmt: skip


def make_job(member: Member, config: RunConfig, until: str | None = None) -> Job:
    """Write a run's config beside its folder, and return the job that trains it."""
    member.path.parent.mkdir(parents=True, exist_ok=True)
    member.error_file.unlink(missing_ok=True)
    # Every executor shows a run only the GPU that it is to use, which is then number 0.
    data = config.to_data() | {"device": config.device.partition(":")[0]}
    files.write_text(member.config_file, yaml_io.to_text(data))
    where = str(Path.cwd()), machine.import_path()
    return Job(member, config.threads, cores(config), *where, config.device, until=until)


def cores(config: RunConfig) -> int:
    return config.threads + config.collect.worker_count(config.num_envs)


def run_all(jobs: list[Job], executor: Executor, out: Path, check: Check) -> None:
    """Run the jobs, and log how each one ends."""
    with contextlib.closing(executor.execute(jobs, out, check)) as ended:
        for number, job in enumerate(ended if jobs else (), 1):
            run = status_of(job.member)
            cause = f": {run.cause}" if run.cause else ""
            log.info("[%d/%d] %s: %s%s", number, len(jobs), job.member.title, run.state, cause)
