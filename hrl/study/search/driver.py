"""Running a search: first its trials, and then the best of them again on fresh seeds."""

import contextlib
import logging
import math

from hrl.config.run import RunConfig
from hrl.core import yaml_io
from hrl.core.errors import InputError, RunError
from hrl.core.secrets import mask
from hrl.run.signals import StopSignals
from hrl.store import files
from hrl.store.folder import RunFolder
from hrl.study import failures, launch
from hrl.study.executors import Check, Executor
from hrl.study.folder import FINALISTS, Member, SweepFolder
from hrl.study.job import Job, write_cause
from hrl.study.plan import format_settings
from hrl.study.search import optimizer
from hrl.study.search.record import BEST_FILE, Trial, evaluations
from hrl.study.search.setup import SearchOptions, SearchSetup
from hrl.study.search.space import Choices, label
from hrl.study.status import status_of

FRESH_SEEDS, MAX_FINALISTS, TRIALS_PER_FINALIST = 3, 3, 5
NOT_FINITE = "its last score is not a finite number."
log = logging.getLogger("hrl")


def run(
    setup: SearchSetup, options: SearchOptions, folder: SweepFolder, executor: Executor
) -> None:
    """Start the search in `folder`, resume it, extend it, or find it finished."""
    with files.only_writer(folder.path, "sweeping"), StopSignals() as signals:
        search = Search(setup, options, folder, executor, signals.check)
        search.run_trials()
        search.write_best(search.confirm())


class Search:
    """One launch of a search. The record is saved before a trial starts, and after it ends."""

    def __init__(
        self,
        setup: SearchSetup,
        options: SearchOptions,
        folder: SweepFolder,
        executor: Executor,
        check: Check,
    ) -> None:
        self.setup, self.options, self.folder, self.out = setup, options, folder, folder.path
        self.executor, self.check = executor, check
        self.record = setup.resume(folder)
        self.budget = max(int(min(options.trials or 0, self.record.size)), len(self.record.trials))
        self.jobs: list[Job] = []
        self.running: dict[Member, Trial] = {}
        self.retried: set[Member] = set()
        """The runs that had failed before this launch, perhaps through the machine's fault."""
        launch.warn_of_edits(dict.fromkeys(folder.members(), setup.example))

    def run_trials(self) -> None:
        """Resume the trials that have begun, and start a new one whenever one has ended."""
        for key, dimension in self.record.space.items():
            if isinstance(dimension, Choices):
                dimension = Choices(choices=mask({key: dimension.choices})[key])
            log.info("searching %s: %s", key, dimension)
        if self.record.size < (self.options.trials or 0):
            log.info("there are only %d different settings, and each is tried once.", self.budget)
        retry_all = not self.record.has_scores  # then the settings are unlikely to be at fault
        for trial in self.record.trials:
            if trial.state in ("unfinished", "failed"):
                self._start(trial, retry_all)
        self._start_new_trials()
        with contextlib.closing(self.executor.execute(self.jobs, self.out, self.check)) as ended:
            for job in ended if self.jobs else ():
                trial = self.running.pop(job.member)
                if trial not in self.running.values():
                    self._record_outcome(trial)
                    self._start_new_trials()
        left = [trial for trial in self.record.trials if trial.state == "unfinished"]
        self._require_ended([member for trial in left for member in self._members(trial)])

    def confirm(self) -> Trial:
        """Train the best trials on fresh seeds, and return the one that does best there."""
        record, first = self.record, max(self.record.seeds) + 1
        usual = min(math.ceil(self.budget / TRIALS_PER_FINALIST), MAX_FINALISTS)
        best = [x for x in record.ranked() if x.state == "done"][: self.options.finalists or usual]
        if not best:
            raise _no_result("no trial reached its end", self._members(record.trials[0])[0])
        seeds = range(first, first + (self.options.confirm or FRESH_SEEDS))
        folder = SweepFolder(self.out / FINALISTS)
        runs = {x.number: [folder.member(f"finalist-{x.number}", y) for y in seeds] for x in best}
        members = [member for own in runs.values() for member in own]
        folder.path.mkdir(exist_ok=True)
        folder.add(members)
        retry_all = all(status_of(member).state != "done" for member in members)
        jobs = [
            launch.make_job(member, self._config(trial, member))
            for trial in best
            for member in self._to_launch(runs[trial.number], retry_all)
        ]
        if jobs:
            names = ", ".join(str(trial.number) for trial in best)
            log.info("confirming trial(s) %s on %d fresh seed(s)", names, len(seeds))
        launch.run_all(jobs, self.executor, self.out, self.check)
        self._require_ended(members)
        for trial in record.trials:
            trial.fresh = [self._curve([member]) for member in runs.get(trial.number, ())]
        record.write(self.out)
        winner = max(best, key=lambda trial: record.sort_key(trial.fresh))
        if not any(winner.fresh):
            raise _no_result("the best settings failed on every fresh seed", members[0])
        if not all(winner.fresh):
            log.warning("even the best settings failed on a fresh seed. `hrl status` says why.")
        return winner

    def write_best(self, trial: Trial) -> None:
        """Write `best.yaml`, unless it holds this trial already: the user may have edited it."""
        if self.record.best == trial.number and (self.out / BEST_FILE).exists():
            return
        lines = [f"The best settings that a search found for {label(self.record.metric)}:"]
        lines += [f"  {key}: {label(value)}" for key, value in trial.settings.items()]
        comment = "".join(f"# {' '.join(line.splitlines())}\n" for line in lines)
        data = self.setup.configure(trial.point(self.record.space)).to_data()
        files.write_text(self.out / BEST_FILE, comment + yaml_io.to_text(data))
        self.record.best = trial.number
        self.record.write(self.out)

    def _start_new_trials(self) -> None:
        """Start trials while there is room. By default at most half of all trials run at once."""
        config = launch.run_config(self.setup.example, self.folder.member("trial-0", 0), "")
        fit = math.ceil(self.executor.capacity(launch.cores(config)) / len(self.record.seeds))
        limit = self.options.parallel or min(fit, math.ceil(self.budget / 2))
        trials = self.record.trials
        while len(trials) < self.budget and len({x.variant for x in self.running}) < limit:
            self.check()
            trials.append(Trial(number=len(trials), settings=optimizer.suggest(self.record)))
            self._start(trials[-1])

    def _start(self, trial: Trial, retry_all: bool = False) -> None:
        """Queue the runs that a trial still needs. If there are none, it has ended."""
        if members := self._to_launch(self._members(trial), retry_all):
            trial.state = "unfinished"
            self.record.write(self.out)
            self.folder.add(self._members(trial))
        until = f"{optimizer.__name__}:should_prune" if self.options.prune else None
        for member in members:
            try:
                self.jobs.append(launch.make_job(member, self._config(trial, member), until))
                self.running[member] = trial
            except InputError as error:  # each value is allowed, but not these together
                member.path.parent.mkdir(exist_ok=True)
                write_cause(member.error_file, str(error))
        if trial.state == "unfinished" and trial not in self.running.values():
            self._record_outcome(trial)

    def _to_launch(self, members: list[Member], retry_all: bool) -> list[Member]:
        """Choose the runs to launch. One that failed in training, as on NaN, would do so again."""
        chosen = []
        for member in members:
            run, is_final = status_of(member), False
            if run.state == "failed" and failures.may_be_transient(run.cause or ""):
                self.retried.add(member)
            elif run.state == "failed" and not retry_all:
                with contextlib.suppress(InputError):  # it may not even have started
                    is_final = RunFolder.open(member.path).record["status"] == "failed"
            if not is_final and run.state not in ("done", "pruned"):
                chosen.append(member)
        return chosen

    def _has_ended(self, member: Member) -> bool:
        """Tell whether a run's outcome says something about its settings.

        A full disk never does. A crash or a lack of memory does once it has happened twice.
        """
        run = status_of(member)
        if run.state == "failed" and failures.may_be_transient(cause := run.cause or ""):
            return member in self.retried and not failures.is_outage(cause)
        return run.state in ("done", "pruned", "failed")

    def _record_outcome(self, trial: Trial) -> None:
        """Record and log what became of a trial that has no run under way."""
        members = self._members(trial)
        runs = [status_of(member) for member in members]
        self.record.choose_metric(evaluations(members[0].path))
        if all(map(self._has_ended, members)):
            trial.curve = self._curve(members)
            is_pruned = any(run.state == "pruned" for run in runs)
            trial.state = "failed" if not trial.curve else "pruned" if is_pruned else "done"
            self.record.write(self.out)
        causes = [run.cause for run in runs if run.cause] + [NOT_FINITE] * (trial.state == "failed")
        outcome = f"{self.record.metric} {trial.score:.4g}" if trial.curve else "".join(causes[:1])
        log.info(
            "[%d/%d] trial %d (%s): %s",
            sum(x.state != "unfinished" for x in self.record.trials), self.budget, trial.number,
            format_settings(mask(trial.settings)), ", ".join(filter(None, [trial.state, outcome])),
        )  # fmt: skip

    def _curve(self, members: list[Member]) -> list[float]:
        """Return the mean curve of runs that have ended, or [] if any of them failed."""
        runs = [evaluations(member.path) for member in members]
        has_failed = any(status_of(member).state == "failed" for member in members)
        if has_failed or not all(self.record.mean_curve([rows]) for rows in runs):
            return []
        return self.record.mean_curve(runs)

    def _members(self, trial: Trial) -> list[Member]:
        return [self.folder.member(trial.name, seed) for seed in self.record.seeds]

    def _config(self, trial: Trial, member: Member) -> RunConfig:
        config = self.setup.configure(trial.point(self.record.space))
        return launch.run_config(config, member, self.folder.group)

    def _require_ended(self, members: list[Member]) -> None:
        """Refuse to choose a winner while a run that was cut short could still change it."""
        if left := [status_of(x) for x in members if not self._has_ended(x)]:
            raise RunError(
                f"{len(left)} run(s) were cut short, so the search has no result yet. The same "
                f"command resumes them. {left[0].path}: {left[0].cause or 'it was stopped.'}"
            )


def _no_result(problem: str, example: Member) -> RunError:
    cause = status_of(example).cause or NOT_FINITE
    return RunError(
        f"{problem}, so this search has no result. {example.title}: {cause}\n`hrl status` has the "
        "other causes. The same command tries the runs again."
    )
