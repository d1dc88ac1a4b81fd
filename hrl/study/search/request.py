"""Checking what a search is asked to do, before anything trains or is written."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from hrl.config.resolve import Source
from hrl.config.run import RunConfig
from hrl.core import code
from hrl.core.errors import InputError, OtherConfig, unknown
from hrl.store.folder import RunFolder
from hrl.study import launch, settings
from hrl.study.folder import FINALISTS, SweepFolder
from hrl.study.plan import (
    MAX_RUNS,
    MAX_VARIANTS,
    Changes,
    Configure,
    Seeds,
    for_each,
    plan_search,
    shown,
)
from hrl.study.search import optimizer, space
from hrl.study.search.record import BEST_FILE, Record
from hrl.study.search.space import Choices, Range, Space, Written

SCORES = ("success", "success_any", "return", "length")


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `hrl.sweep` that only a search takes."""

    trials: int | None = None
    metric: str | None = None
    minimize: bool = False
    prune: bool = True
    parallel: int | None = None
    finalists: int | None = None
    confirm: int | None = None

    def flags(self) -> list[str]:
        """The command-line names of those that were given."""
        given = [x.name for x in dataclasses.fields(self) if getattr(self, x.name) != x.default]
        return ["--no-prune" if name == "prune" else f"--{name}" for name in given]


@dataclasses.dataclass(frozen=True)
class Plan:
    configure: Configure
    typical: RunConfig
    """The config of one of the trials that could be drawn."""
    asked: Record
    """This command's search, with no trials."""

    def join(self, folder: SweepFolder) -> Record:
        """The search with the trials that `folder` holds. It refuses a folder of anything else."""
        if (stored := Record.read(folder.path)) is None:
            ours = [folder.record_file, folder.path / BEST_FILE, folder.path / FINALISTS]
            ours += folder.path.glob("trial-*")
            if taken := [path.name for path in ours if path.exists()]:
                raise InputError(
                    f"{folder.path} holds no search, and already has {taken[0]}. Choose another "
                    "--out."
                )
            return self.asked.model_copy(deep=True)
        if changes := list(_differences(stored, self.asked)):
            listed = "".join(f"\n  {change}" for change in changes[:12])
            raise OtherConfig(
                f"{folder.path} holds another search:{listed}\n"
                "Undo the change to resume it, or choose another --out."
            )
        kept = {"trials", "best", *["metric", "asked_metric"] * stored.has_scores}
        record = self.asked.model_copy(update={key: getattr(stored, key) for key in kept})
        for trial in record.trials:  # the first that has started tells if the config is the same
            members = [folder.member(trial.name, seed) for seed in record.seeds]
            if member := next((x for x in members if RunFolder(x.path).config_file.exists()), None):
                config = self.configure(record.point(trial))
                RunFolder(member.path).check(launch.own_config(config, member, folder.group))
                break
        return record


def prepare(
    source: Source,
    search: Written,
    seeds: Seeds | None,
    changes: Changes,
    request: Request,
    folder: SweepFolder,
    here: bool,
) -> Plan:
    """Check all input, and build an agent with each choice and with both ends of each range."""
    optimizer.require()
    written = space.read(search)
    if request.trials is None:
        raise InputError("a search needs a budget. Add --trials, such as --trials 30.")
    for name in ("trials", "parallel", "finalists", "confirm"):
        count = getattr(request, name)
        if count is not None and not (type(count) is int and 1 <= count <= MAX_VARIANTS):
            raise InputError(
                f"--{name} must be a whole number from 1 to {MAX_VARIANTS}, not {count!r}."
            )
    if request.minimize and not request.metric:
        raise InputError("--minimize needs a metric. Add one, such as --metric eval/length.")

    def planned() -> tuple[Plan, dict[str, RunConfig]]:
        configure, numbers = plan_search(source, seeds, written, changes)
        if len(numbers) * (request.trials or 0) > MAX_RUNS:
            raise InputError(f"a search has at most {MAX_RUNS:,} runs. Use fewer trials or seeds.")
        typed = {key: _typed(configure, key, x, written) for key, x in written.items()}
        extremes = {
            f"{key}={shown(value)}": _configured(configure, key, value, typed)
            for key, dimension in typed.items()
            for value in dimension.extremes
        }
        typical = next(iter(extremes.values()))
        metric = _metric(request.metric, typical)
        asked = Record(
            space=typed, seeds=numbers, protocol=_protocol(typical), asked_metric=metric,
            metric=metric, minimize=request.minimize,
        )  # fmt: skip
        (plan := Plan(configure, typical, asked)).join(folder)
        return plan, extremes

    plan, extremes = planned()
    builds = {name: functools.partial(launch.rehearse, x, here) for name, x in extremes.items()}
    for_each("setting", builds)
    return plan


def _configured(configure: Configure, key: str, value: Any, others: Space) -> RunConfig:
    """A config with this value. Keys may limit each other, so other ranges get three tries."""
    refusals = []
    for place in ("middle", "low", "high"):
        point = {name: getattr(x, place, x.middle) for name, x in others.items()} | {key: value}
        try:
            return configure(point)
        except InputError as error:
            refusals.append((" ".join(f"{k}={shown(x)}" for k, x in point.items()), error))
    named, refusal = refusals[1]
    try:
        configure({})
    except InputError:  # the mistake is not in what is searched
        raise refusal from None
    raise InputError(f"--search would try {named}, but {refusal}")


def _typed(
    configure: Configure, key: str, given: Range | Choices, others: Space
) -> Range | Choices:
    """A range has the type of its key. Where that takes any, as an env's argument does, its own."""
    if isinstance(given, Choices):
        return given

    def stored(value: float) -> Any:
        return settings.at(_configured(configure, key, value, others).to_data(), key)

    kinds = {type(stored(end)) for end in given.extremes}
    if given.size == 2 and kinds == {int} and type(stored(float(given.high))) is float:
        raise InputError(
            f"--search {key}: this key takes both whole numbers and fractions. Write "
            f"{given.low},{given.high} for those two, or {given.low}.0:{given.high}.0 for a range."
        )
    if float in kinds:
        return given.of_type(float)
    return given.of_type(int) if kinds == {int} else given


def _metric(asked: str | None, config: RunConfig) -> str | None:
    """The key of the metric. What modules add to evaluations is only known once a run logs it."""
    if not config.eval.every:
        raise InputError("a search scores trials by their evaluations. Set eval.every above 0.")
    if (name := asked or config.eval.best_by) is None:
        return None
    name = name.removeprefix("eval/")
    known = [f"{x}/{y}" for x in config.eval.tasks | config.eval.scenarios for y in SCORES]
    if name not in (*SCORES, *known) and ("/" not in name or name.startswith("train/")):
        message = unknown("metric", name, [*SCORES, *known])
        raise InputError(f"{message} A search compares one of the scores of an evaluation.")
    return f"eval/{name}"


def _protocol(config: RunConfig) -> dict[str, Any]:
    scoring = config.eval.model_dump(mode="json", exclude={"num_envs", "best_by"})
    return {"steps": config.steps} | {f"eval.{k}": code.identity(x) for k, x in scoring.items()}


def _differences(then: Record, now: Record) -> Iterator[str]:
    def described(record: Record) -> dict[str, Any]:
        found: dict[str, Any] = {"--seeds": record.seeds}
        found |= {key: str(record.space.get(key, "not searched")) for key in then.space | now.space}
        found |= {key: record.protocol.get(key) for key in then.protocol}
        if then.has_scores:  # until then, a misspelt metric can be mended
            default = then.metric if then.asked_metric is None else "the default"
            found |= {"--metric": record.asked_metric or default, "--minimize": record.minimize}
        return found

    old, new = described(then), described(now)
    for key in (key for key in old if old[key] != new[key]):
        yield f"{key}: was {shown(old[key]):.100}, is now {shown(new[key]):.100}"
