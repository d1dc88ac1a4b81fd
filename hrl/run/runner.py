"""The training loop. It logs, evaluates, records video and saves checkpoints when each is due."""

import contextlib
import gc
import logging
import math
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from hrl.agent import audit
from hrl.config.run import RunConfig
from hrl.core import secrets
from hrl.core.device import choose_device, working_on
from hrl.core.errors import InputError, RunError, Stopped, describe
from hrl.core.seeds import spawn
from hrl.core.warning_log import WarningLog
from hrl.envs.make import Env
from hrl.envs.offline import recorded
from hrl.evaluation.held_out import held_out_episodes
from hrl.evaluation.scoring import Evaluation, evaluation_task
from hrl.presets import Presets
from hrl.run import kept_presets, media, resume, user_code
from hrl.run.best import BestPolicy
from hrl.run.portable import Portable
from hrl.run.progress import Progress
from hrl.run.signals import Aborted, StopSignals
from hrl.run.trackers import tensorboard, wandb
from hrl.run.trackers.base import Trackers
from hrl.store import checkpoints, files, policy, record, reuse, trust
from hrl.store.folder import Row, RunFolder, is_evaluation
from hrl.tools.diagnostics.folder import PREFIX, DiagnosticsFolder
from hrl.tools.diagnostics.measure import Diagnostics
from hrl.tools.diagnostics.trace import Trace
from hrl.training.build import build_agent
from hrl.training.dataset import open_dataset
from hrl.training.env_factory import EnvFactory
from hrl.training.step import Training

JOBS = ("log", "eval", "video", "checkpoint")
"""The periodic jobs, in order. Each is also the config section that has its `every`."""
Until = Callable[[list[Row]], bool]
log = logging.getLogger("hrl")


@dataclass(frozen=True)
class Result:
    """A finished run, as `hrl.train` returns it."""

    path: Path
    """The run folder."""
    step: int
    """The env steps that the run trained for, or the gradient steps if it was offline."""
    metrics: list[Row]
    """The rows of `metrics.jsonl`."""
    video: Path | None
    """The last video."""
    wandb: str | None
    """The W&B run's address or, offline, its folder."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The seconds spent on each part: `envs`, `acting`, `sampling`, `updates`, `eval` and so on."""
    warnings: list[str] = field(default_factory=list)
    """The warnings of all launches, such as for an optional module that was left out."""

    @property
    def evaluations(self) -> list[Row]:
        """The rows of `metrics` that hold an evaluation, oldest first."""
        return _evaluations(self.metrics)


def run(
    config: RunConfig,
    path: Path,
    until: Until | None = None,
    quiet: bool = False,
    presets: Presets | None = None,
    warnings: WarningLog | None = None,
) -> Result:
    """Start the run in `path`, resume it, or find it finished.

    `warnings` holds those that came earlier, while the config was read.
    """
    folder, began = RunFolder(path), time.monotonic()
    with warnings or WarningLog() as warnings:
        _launch(config, folder, until, quiet, presets or Presets(), warnings)
    if time.monotonic() - began > 3:  # a collection is slow beside a very short run
        gc.collect()  # an agent refers to itself, and holds its replay and an env
    noted = folder.record
    return Result(
        path, noted["step"], folder.rows(), folder.last_video(), noted.get("wandb"),
        noted.get("seconds", {}), warnings.messages(path),
    )  # fmt: skip


def _launch(
    config: RunConfig,
    folder: RunFolder,
    until: Until | None,
    quiet: bool,
    presets: Presets,
    warnings: WarningLog,
) -> None:
    path = folder.path
    resume.check(folder, config)
    config = resume.with_held_out(folder, config)
    if folder.record.get("step") and not folder.config_file.exists():
        log.warning(
            "%s is missing, so hrl cannot tell whether this is the config that trained the run. "
            "If it is not, choose another --out.",
            folder.config_file,
        )
    is_finished = _is_finished(folder, config, until)
    if is_finished and (edits := user_code.edits_since(folder.record, config)):
        log.warning(
            "your code has changed since this run was trained: %s. Its results are those of the "
            "old code, which is in %s. To train the new code, choose another --out.",
            edits, path / "code",
        )  # fmt: skip
    lacks_policy = checkpoints.exist(folder.checkpoints) and not policy.is_whole(folder.policy)
    if not is_finished or lacks_policy:
        with contextlib.ExitStack() as stack:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(config.threads)
            device = choose_device(config.device)
            stack.enter_context(working_on(device, spawn(config.seed, "torch"), config.precision))
            runner = Runner(config, folder, stack)  # bad input fails here, before any file is made
            stack.enter_context(files.only_writer(path, "training"))
            resume.check(folder, config)
            runner.resume()
            warnings.store_in(path, lambda: runner.training.step)
            if lacks_policy:
                log.warning("%s is missing or damaged, and is made again.", folder.policy)
                runner.export()
            if not is_finished or runner.training.step < folder.record["step"]:
                kept_presets.write(path, presets)
                runner.run(until, quiet)
    elif folder.record.get("wandb_behind"):
        with files.only_writer(path, "training"):
            wandb.upload_missing(config, folder)


def dry_run(config: RunConfig, here: bool) -> None:
    """Raise the errors that a run would raise at its start. `here` includes this machine's."""
    factory = EnvFactory.for_training(config)
    findings = factory.probe(agent=config.agent)
    with contextlib.closing(findings.env), torch.random.fork_rng(devices=[]):
        anywhere = config if here else config.model_copy(update={"device": "cpu"})
        with open_dataset(config, findings.task) as dataset:
            reuse.load_levels(agent := build_agent(anywhere, findings, dataset, here))
            for _ in recorded.transitions(dataset, findings.task) if dataset else ():
                pass
        held_out_episodes(anywhere, agent, findings.task)
        factory.check_backend(config, findings.env)
        if config.log.tensorboard:
            tensorboard.require()
        if config.eval.every and config.has_env:
            task = evaluation_task(config, findings.task)
            one = config.eval.model_copy(update={"num_envs": 1})
            Evaluation(config.model_copy(update={"eval": one}), task).close()


class Runner:
    """One launch of a run: `resume`, then `run`. `stack` closes what it opens."""

    def __init__(self, config: RunConfig, folder: RunFolder, stack: contextlib.ExitStack) -> None:
        self.config, self.folder = config, folder
        if config.log.tensorboard:
            tensorboard.require()
        self._code = user_code.read(config)
        self.signals = stack.enter_context(StopSignals())
        self._like = policy.stored_contract(folder, config.to_data())
        self.training = Training(config, like=self._like)
        stack.callback(_close_quietly, self.training.task.env)
        stack.callback(self.training.close)
        self._portable = Portable(config, self.training.task.contract)
        if not checkpoints.exist(folder.checkpoints):
            audit.refuse_mistakes(self.training.agent, config.steps)
        for notice in self.training.notices:
            log.warning("%s", notice)
        if not checkpoints.exist(folder.checkpoints):
            reuse.load_levels(self.training.agent)
        self._held_out = held_out_episodes(config, self.training.agent, self.training.task)
        if config.eval.every and config.has_env:
            task = evaluation_task(config, self.training.task)
            stack.callback(_close_quietly, task.env)
            times = math.ceil(config.steps / config.eval.every)
            self.evaluation = Evaluation(config, task, self.signals.check, times)
            stack.callback(self.evaluation.close)
        self._videos = media.Videos(self.training, folder, self.signals.check)
        stack.callback(self._videos.close)
        self._exported_at: int | None = None
        self._diagnostics = Diagnostics(self.training.agent)
        self._diagnostics_folder = DiagnosticsFolder(folder.path)
        self._best = BestPolicy(config, folder, self._held_out.checksum if self._held_out else None)
        self.done_at = dict.fromkeys(JOBS, 0)
        """The step at which each job last ran."""

    def run(self, until: Until | None, quiet: bool) -> None:
        """Train to the end, and record the outcome in `run.json` and in the trackers."""
        step = self.training.step
        try:
            self.folder.begin(self.config.to_data(), step, self.training.data_note)
            trust.allow(self.folder, self.config.to_data())
            contract = self.training.task.contract  # an env's metadata may name goal functions
            trust.allow(self.folder, {"contract": contract.model_dump(mode="json")})
            user_code.keep(self.folder, self._code, step)
        except OSError as error:
            raise RunError(f"{describe(error)}. {self._what_is_kept()}") from error
        self.tracker, self.progress = Trackers(), Progress(step, self.config.steps, quiet)
        status, cause, is_preempted = "failed", None, False
        try:
            try:
                with self.signals.at_once():  # W&B may be waiting for its server
                    self.tracker.add(wandb.start(self.config, self.folder))
                if self.config.log.tensorboard:
                    self.tracker.add(tensorboard.start(self.folder.path / "tensorboard", step))
                self._loop(until)
                status = "done"
            except Aborted:
                raise  # in the middle of a step there is no consistent state to save
            except Stopped:
                self.done_at["video"] *= not self._videos.is_open  # a resume makes it again
                self._videos.close()
                self.training.settle()
                self._save()
                raise
        except Stopped as stop:
            status, is_preempted = "stopped", stop.signal == signal.SIGTERM
            raise
        except Exception as error:
            is_ours = isinstance(error, RunError | InputError)
            cause = secrets.mask(str(error) if is_ours else describe(error))
            if isinstance(error, RunError | OSError):
                raise RunError(f"{cause.removesuffix('.')}. {self._what_is_kept()}") from error
            raise
        finally:
            self.progress.close()
            with contextlib.suppress(OSError):  # a full disk must not hide the first error
                kept = self.done_at["checkpoint"]
                self.folder.note(status=status, error=cause, step=kept, seconds=self._seconds())
            self.tracker.close("preempted" if is_preempted else status)

    def _loop(self, until: Until | None) -> None:
        training, asked_at = self.training, 0
        training.stopwatch.lap("starting")
        while training.step < self.config.steps:
            self._run_jobs(final=False)
            if until is not None and self.done_at["eval"] > asked_at:
                asked_at = self.done_at["eval"]
                if (rows := _evaluations(self.folder.rows())) and until(rows):
                    break
            training.run_to(self._next_stop(), self._before_step)
            self.progress.advance(training.step)
        self._run_jobs(final=True)
        for notice in audit.never_updated(training.agent):
            log.warning("%s", notice)
        self.folder.note(updates=training.agent.report_updates())

    def _before_step(self) -> None:
        self.signals.check()
        self.progress.advance(self.training.step)

    def _next_stop(self) -> int:
        """Return the next step at which a job is due, or the run's last step."""
        step, periods = self.training.step, (getattr(self.config, x).every for x in JOBS)
        return min(self.config.steps, *(step + x - step % x for x in periods if x))

    def _run_jobs(self, final: bool) -> None:
        if final or self._is_due("checkpoint"):
            self.training.settle()
        step, changed = self.training.step, False
        self._finish_video(wait=False)
        jobs = self._log, self._evaluate, self._record, self._save
        for name, job in zip(JOBS, jobs, strict=True):
            last_save = final and name == "checkpoint" and (changed or step > self.done_at[name])
            if final and name == "checkpoint":
                self._finish_video()
            if last_save or self._is_due(name, final):
                job()
                self.training.stopwatch.lap(name)
                self.done_at[name], changed = step, True

    def _is_due(self, name: str, final: bool = False) -> bool:
        step, every, last = self.training.step, getattr(self.config, name).every, self.done_at[name]
        return every > 0 and (step > last if final else step // every > last // every)

    def resume(self) -> None:
        """Load the newest intact checkpoint, if there is one, and drop the metrics after it."""
        saved = checkpoints.load(self.folder.checkpoints)
        if saved is not None:
            self._check_actions()
            self.training.restore(saved["training"])
            self.done_at = saved["done_at"]
            log.info("resuming %s from step %s", self.folder.path, f"{self.training.step:,}")
        self.folder.rewind_metrics(saved["metrics_size"] if saved else 0)
        self._diagnostics_folder.rewind(self.done_at["eval"])
        for name, seconds in saved["seconds"].items() if saved else ():
            self.training.stopwatch.seconds[name] += seconds
        self._best.check()
        self._began = time.monotonic() - (saved["time"] if saved else 0)

    def _check_actions(self) -> None:
        now = self.training.task.contract.spec.actions
        if self._like is not None and str(then := self._like.spec.actions) != str(now):
            raise InputError(
                f"{self.config.env} has changed since this run began: its actions were {then}, "
                f"and now are {now}. Undo that change, or choose another --out."
            )

    def _write(self, kind: str, values: dict[str, Any], **for_trackers: float) -> None:
        step, elapsed = self.training.step, round(time.monotonic() - self._began, 3)
        self.folder.append({"step": step, "time": elapsed, **values})
        spent = {f"time/{name}": x for name, x in self._seconds().items() if kind == "train"}
        self.tracker.numbers(kind, step, {"time": elapsed, **spent, **values, **for_trackers})

    def _seconds(self) -> dict[str, float]:
        return {name: round(x, 2) for name, x in self.training.stopwatch.seconds.items()}

    def _log(self) -> None:
        self._write("train", self.training.drain_metrics())
        self.folder.note(step=self.training.step, seconds=self._seconds())

    def _evaluate(self) -> None:
        agent, options = self.training.agent, self.training.phase.options
        scores, measured = self._play() if self.config.has_env else ({}, {})
        scores |= {} if self._held_out is None else self._held_out.run(agent)
        if not scores:
            return
        row = {f"eval/{name}": value for name, value in scores.items()}
        self._write("eval", row, **{PREFIX + name: x for name, x in measured.items()})
        self.progress.show_scores(scores)
        with self._undisturbed():
            self._best.offer(
                scores,
                play=lambda best: self.evaluation.run(best, options),
                export=lambda: self.export(self.folder.best),
            )

    def _play(self) -> tuple[dict[str, float], dict[str, float]]:
        """Play the evaluation's episodes. Returns their scores, and the diagnostics."""
        agent, options, step = self.training.agent, self.training.phase.options, self.training.step
        trace = Trace(agent, self.evaluation.task) if self.config.eval.diagnostics else None
        with self._undisturbed():
            scores = self.evaluation.run_trials(self.config, agent)
            scores = scores or self.evaluation.run(agent, options, trace.add if trace else None)
            media.save_pictures(self.training, self.evaluation, self.folder, self.tracker)
        measured = {} if trace is None else self._diagnostics.measure(trace)
        if trace is not None:
            self._diagnostics_folder.append(step, measured)
        return scores, measured

    def _undisturbed(self) -> contextlib.AbstractContextManager[None]:
        """Restore PyTorch's random streams after the block, so that it cannot change training."""
        return working_on(self.training.agent.level.device, precision=self.config.precision)

    def _record(self) -> None:
        self.export()
        with self._undisturbed():
            self._videos.start(self.tracker)
            if self.config.eval.every and self.config.eval.diagnostics:
                media.save_maps(self.training, self.evaluation, self.folder, self.tracker)

    def _finish_video(self, wait: bool = True) -> None:
        if self._videos.is_open:
            with self._undisturbed():
                self._videos.finish(wait)
            self.training.stopwatch.lap("video")

    def export(self, to: Path | None = None) -> None:
        self.training.require_finite_weights()
        if to is None:
            if self._exported_at == self.training.step:  # a video may be reading it
                return
            self._finish_video()
        self._portable.write(to := to or self.folder.policy, self.folder)
        policy.save(
            to, self.training.agent, self.training.task,
            run=self.folder.record.get("id"), imports=self.config.imports,
            task_options=dict(self.training.phase.options), copies=self._portable.copy_names,
        )  # fmt: skip
        if to == self.folder.policy:
            self._exported_at = self.training.step

    def _save(self) -> None:
        self.export()
        done_at = {**self.done_at, "checkpoint": self.training.step}
        tree = {
            "training": self.training.snapshot(),
            "done_at": done_at,
            "seconds": self._seconds(),
            "metrics_size": self.folder.metrics_size(),
            "time": time.monotonic() - self._began,
        }
        lasting = {k: x for k, x in self.folder.record.items() if k in record.LASTING}
        checkpoints.save(self.folder.checkpoints, self.training.step, tree, lasting)
        self.done_at = done_at

    def _what_is_kept(self) -> str:
        stopped, kept = f"Stopped at step {self.training.step:,}", self.done_at["checkpoint"]
        if not kept:
            return f"{stopped}, before the first checkpoint."
        return f"{stopped}; the checkpoint of step {kept:,} is kept."


def _is_finished(folder: RunFolder, config: RunConfig, until: Until | None) -> bool:
    if folder.record.get("status") != "done":
        return False
    if folder.record["step"] >= config.steps:
        log.info(
            "%s is finished, at step %s. A larger --steps extends it.",
            folder.path,
            f"{folder.record['step']:,}",
        )
        return True
    rows = _evaluations(folder.rows())
    return until is not None and bool(rows) and until(rows)


def _close_quietly(env: Env) -> None:
    with contextlib.suppress(Exception):  # probing may have closed it already
        env.close()


def _evaluations(rows: list[Row]) -> list[Row]:
    return [row for row in rows if is_evaluation(row)]
