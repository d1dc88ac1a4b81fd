"""Running a search: its trials, and then the best of them again on fresh seeds."""

import contextlib
import logging
import math
from pathlib import Path

from hrl.config.run import RunConfig
from hrl.core import yaml_io
from hrl.core.errors import InputError, RunError
from hrl.run.signals import StopSignals
from hrl.store import files
from hrl.store.folder import RunFolder
from hrl.study import launch, versions
from hrl.study.executors import Check, Executor
from hrl.study.folder import FINALISTS, Member, SweepFolder
from hrl.study.job import Job
from hrl.study.plan import shown
from hrl.study.search import optimizer, scores
from hrl.study.search.record import BEST_FILE, Trial
from hrl.study.search.request import Plan, Request
from hrl.study.search.space import label
from hrl.study.status import status_of

FRESH_SEEDS, MOST_FINALISTS, TRIALS_PER_FINALIST = 3, 3, 5
ENDED = {"done", "pruned", "failed"}
NOT_FINITE = "its last score is not a finite number."
log = logging.getLogger("hrl")


def run(plan: Plan, request: Request, out: Path, executor: Executor) -> None:
    """Start the search in `out`, resume it, extend it, or find it finished."""
    with files.only_writer(out, "sweeping"), StopSignals() as signals:
        search = Search(plan, request, SweepFolder(out), executor, signals.check)
        search.run_trials()
        search.write_best(search.confirm())


class Search:
    """One launch of a search. The record is saved before a trial starts, and after it ends."""

    def __init__(
        self, plan: Plan, request: Request, folder: SweepFolder, executor: Executor, check: Check
    ) -> None:
        self.plan, self.request, self.folder, self.out = plan, request, folder, folder.path
        self.executor, self.check = executor, check
        self.record = plan.join(folder)
        self.budget = max(int(min(request.trials or 0, self.record.size)), len(self.record.trials))
        self.jobs: list[Job] = []
        self.under_way: dict[Member, Trial] = {}
        earlier = launch.records(folder.members())
        versions.warn_of_edits(((("", None), x) for _, x in earlier), {("", None): plan.typical})

    def run_trials(self) -> None:
        """Go on with the trials that have begun, and start a new one whenever one has ended."""
        for key, dimension in self.record.space.items():
            log.info("searching %s: %s", key, dimension)
        if self.record.size < (self.request.trials or 0):
            log.info("there are only %d different settings, and each is tried once.", self.budget)
        retry_all = not self.record.has_scores  # the fault is then hardly in the settings
        for trial in self.record.trials:
            if trial.state in ("unfinished", "failed"):
                self._start(trial, retry_all)
        at_once = self._at_once()
        self._top_up(at_once)
        with contextlib.closing(self.executor.execute(self.jobs, self.out, self.check)) as ended:
            for job in ended if self.jobs else ():
                trial = self.under_way.pop(job.member)
                if trial not in self.under_way.values():
                    self._settle(trial)
                    self._top_up(at_once)
        left = [trial for trial in self.record.trials if trial.state == "unfinished"]
        self._require_ended([member for trial in left for member in self._members(trial)])

    def confirm(self) -> Trial:
        """Train the best trials on fresh seeds, and return the one that does best there."""
        record, first = self.record, max(self.record.seeds) + 1
        usual = min(math.ceil(self.budget / TRIALS_PER_FINALIST), MOST_FINALISTS)
        best = [x for x in record.ranked() if x.state == "done"][: self.request.finalists or usual]
        if not best:
            raise self._failure("no trial reached its end", self._members(record.trials[0])[0])
        seeds = range(first, first + (self.request.confirm or FRESH_SEEDS))
        folder = SweepFolder(self.out / FINALISTS)
        runs = {x.number: [folder.member(f"finalist-{x.number}", y) for y in seeds] for x in best}
        members = [member for own in runs.values() for member in own]
        folder.path.mkdir(exist_ok=True)
        folder.add(members)
        retry_all = all(status_of(member).state != "done" for member in members)
        jobs = [
            launch.prepare(member, self._config(trial, member))
            for trial in best
            for member in runs[trial.number]
            if _is_owed(member, retry_all)
        ]
        if jobs:
            names = ", ".join(str(trial.number) for trial in best)
            log.info("confirming trial(s) %s on %d fresh seed(s)", names, len(seeds))
        launch.run_all(jobs, self.executor, self.out, self.check)
        self._require_ended(members)
        for trial in record.trials:
            trial.fresh = [self._curve([member]) for member in runs.get(trial.number, ())]
        record.write(self.out)
        winner = max(best, key=lambda trial: record.merit(trial.fresh))
        if not any(winner.fresh):
            raise self._failure("the best settings failed on every fresh seed", members[0])
        if not all(winner.fresh):
            log.warning("even the best settings failed on a fresh seed. `hrl status` says why.")
        return winner

    def write_best(self, trial: Trial) -> None:
        """A file that holds this trial already is left alone, since the user may have edited it."""
        if self.record.best == trial.number and (self.out / BEST_FILE).exists():
            return
        lines = [f"The best settings that a search found for {label(self.record.metric)}:"]
        lines += [f"  {key}: {label(value)}" for key, value in trial.settings.items()]
        comment = "".join(f"# {' '.join(line.splitlines())}\n" for line in lines)
        data = self.plan.configure(self.record.point(trial)).to_data()
        files.write_text(self.out / BEST_FILE, comment + yaml_io.to_text(data))
        self.record.best = trial.number
        self.record.write(self.out)

    def _at_once(self) -> int:
        """By default at most half of the trials, so that the others can learn from them."""
        member = self.folder.member("trial-0", 0)
        cores = launch.cores(launch.own_config(self.plan.typical, member, self.folder.group))
        fit = math.ceil(self.executor.room(cores) / len(self.record.seeds))
        return self.request.parallel or min(fit, math.ceil(self.budget / 2))

    def _top_up(self, at_once: int) -> None:
        trials = self.record.trials
        while len(trials) < self.budget and len({x.variant for x in self.under_way}) < at_once:
            self.check()
            trials.append(Trial(number=len(trials), settings=optimizer.suggest(self.record)))
            self._start(trials[-1])

    def _start(self, trial: Trial, retry_all: bool = False) -> None:
        """Queue the runs that a trial still needs. If there are none, it has ended."""
        members = self._members(trial)
        if owed := [member for member in members if _is_owed(member, retry_all)]:
            trial.state = "unfinished"
            self.record.write(self.out)
            self.folder.add(members)
        for member in owed:
            try:
                config = self._config(trial, member)
            except InputError as error:  # each value is allowed, but not these together
                member.path.parent.mkdir(exist_ok=True)
                files.write_text(member.error_file, str(error))
            else:
                self.jobs.append(
                    launch.prepare(member, config, self.out if self.request.prune else None)
                )
                self.under_way[member] = trial
        if trial.state == "unfinished" and trial not in self.under_way.values():
            self._settle(trial)

    def _settle(self, trial: Trial) -> None:
        """Record the outcome of a trial that has no run under way."""
        members = self._members(trial)
        runs = [status_of(member) for member in members]
        states, outcome = {run.state for run in runs}, "stopped"
        scores.choose_metric(self.record, scores.evaluations(members[0].path))
        if states <= ENDED:
            trial.curve = self._curve(members)
            trial.state = (
                "failed" if not trial.curve else "pruned" if "pruned" in states else "done"
            )
            self.record.write(self.out)
            causes = [run.cause for run in runs if run.state == "failed"]
            outcome = (
                f"{trial.state}, {self.record.metric} {trial.score:.4g}"
                if trial.curve
                else f"failed: {causes[0] if causes else NOT_FINITE}"
            )
        ended = sum(x.state != "unfinished" for x in self.record.trials)
        values = " ".join(f"{key}={shown(value)}" for key, value in trial.settings.items())
        log.info("[%d/%d] trial %d (%s): %s", ended, self.budget, trial.number, values, outcome)

    def _curve(self, members: list[Member]) -> list[float]:
        """The mean curve of some runs that have ended. Empty if any of them failed."""
        runs = [scores.evaluations(member.path) for member in members]
        has_failed = any(status_of(member).state == "failed" for member in members)
        if has_failed or not all(scores.curve(self.record, [rows]) for rows in runs):
            return []
        return scores.curve(self.record, runs)

    def _members(self, trial: Trial) -> list[Member]:
        return [self.folder.member(trial.name, seed) for seed in self.record.seeds]

    def _config(self, trial: Trial, member: Member) -> RunConfig:
        config = self.plan.configure(self.record.point(trial))
        return launch.own_config(config, member, self.folder.group)

    def _require_ended(self, members: list[Member]) -> None:
        """No choice is made while a run that someone else has stopped could still change it."""
        if stopped := [x for x in members if status_of(x).state not in ENDED]:
            raise RunError(
                f"{len(stopped)} run(s) were stopped before their end, such as {stopped[0].path}. "
                "The same command resumes them."
            )

    def _failure(self, problem: str, example: Member) -> RunError:
        cause = status_of(example).cause or NOT_FINITE
        return RunError(
            f"{problem}, so this search has no result. {example.title}: {cause}\n`hrl status` has "
            "the other causes. The same command tries the runs again."
        )


def _is_owed(member: Member, retry_all: bool) -> bool:
    """Whether a run is to be launched.

    One that failed in training, as on NaN, would only do so again. One that was killed, or could
    not start, gets another chance.
    """
    state = status_of(member).state
    if state == "failed" and not retry_all:
        with contextlib.suppress(InputError):
            return RunFolder.existing(member.path).record["status"] != "failed"
    return state not in ("done", "pruned")
