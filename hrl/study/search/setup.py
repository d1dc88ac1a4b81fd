"""Checking a search's arguments, and joining them with its folder, before anything is written."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from hrl.config.run import RunConfig, is_loss
from hrl.core import code
from hrl.core.errors import InputError, OtherConfig, unknown
from hrl.core.secrets import mask
from hrl.run import resume
from hrl.store.folder import RunFolder
from hrl.study import launch
from hrl.study.folder import FINALISTS, SweepFolder
from hrl.study.plan import (
    MAX_RUNS,
    MAX_VARIANTS,
    SweepSource,
    for_each,
    format_settings,
    format_value,
)
from hrl.study.search import optimizer, space
from hrl.study.search.record import BEST_FILE, SearchRecord
from hrl.study.search.space import Choices, Point, Range, Space, SpaceSpec
from hrl.study.settings import value_at

SCORES = ("success", "success_any", "return", "length")
Configure = Callable[[Point], RunConfig]


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    """The arguments of `hrl.sweep` that only a search takes."""

    trials: int | None = None
    metric: str | None = None
    minimize: bool = False
    prune: bool = True
    parallel: int | None = None
    finalists: int | None = None
    confirm: int | None = None

    def flags(self) -> list[str]:
        """Return the command-line names of the options that were given."""
        given = [x.name for x in dataclasses.fields(self) if getattr(self, x.name) != x.default]
        return ["--no-prune" if name == "prune" else f"--{name}" for name in given]


@dataclasses.dataclass(frozen=True)
class SearchSetup:
    """A search as one command describes it."""

    configure: Configure
    example: RunConfig
    """The config of one of the trials that could be drawn."""
    requested: SearchRecord
    """The search's space, seeds and metric, with no trials."""

    def resume(self, folder: SweepFolder) -> SearchRecord:
        """Return the record with the trials in `folder`. Refuse a folder of anything else."""
        if (stored := SearchRecord.read(folder.path)) is None:
            ours = [folder.record_file, folder.path / BEST_FILE, folder.path / FINALISTS]
            if taken := [x.name for x in (*ours, *folder.path.glob("trial-*")) if x.exists()]:
                raise InputError(
                    f"{folder.path} holds no search, but has {taken[0]}. Choose another --out."
                )
            return self.requested.model_copy(deep=True)
        if changes := list(_differences(stored, self.requested)):
            listed = "".join(f"\n  {change}" for change in changes[:12])
            raise OtherConfig(
                f"{folder.path} holds another search:{listed}\n"
                "Undo the change to resume it, or choose another --out."
            )
        kept = {"trials", "best", *["metric", "asked_metric"] * stored.has_scores}
        record = self.requested.model_copy(update={key: getattr(stored, key) for key in kept})
        runs = ((x, folder.member(x.name, seed)) for x in record.trials for seed in record.seeds)
        for trial, member in runs:  # the first that has started shows if the config is the same
            if (run := RunFolder(member.path)).config_file.exists():
                config = self.configure(trial.point(record.space))
                resume.check(run, launch.run_config(config, member, folder.group))
                break
        return record


def set_up(
    source: SweepSource,
    spec: SpaceSpec,
    seeds: list[int],
    options: SearchOptions,
    folder: SweepFolder,
    local: bool,
) -> SearchSetup:
    """Check all input, and build an agent with each choice and with both ends of each range."""
    optimizer.require()
    given = space.read(spec)
    if options.trials is None:
        raise InputError("a search needs a budget. Add --trials, such as --trials 30.")
    for name in ("trials", "parallel", "finalists", "confirm"):
        count = getattr(options, name)
        if count is not None and not (type(count) is int and 1 <= count <= MAX_VARIANTS):
            raise InputError(f"--{name} must be a count from 1 to {MAX_VARIANTS}, not {count!r}.")
    if options.minimize and not options.metric:
        raise InputError("--minimize needs a metric. Add one, such as --metric eval/length.")
    if len(seeds) * options.trials > MAX_RUNS:
        raise InputError(f"a search has at most {MAX_RUNS:,} runs. Use fewer trials or seeds.")

    presets, stored = folder.presets, SearchRecord.read(folder.path)
    if stored and stored.trials and stored.space.keys() == given.keys():
        point = stored.trials[0].point(stored.space)
        first = [folder.member(stored.trials[0].name, seed) for seed in stored.seeds]
        presets = launch.presets_for(first, lambda x: source.searched(given, x)(point), folder)
    configure = source.searched(given, presets)
    typed = {key: _with_type_of_key(configure, key, given) for key in given}
    extremes = {
        format_settings({key: value}): _config_with(configure, key, value, typed)
        for key, dimension in typed.items()
        for value in dimension.extremes
    }
    example = next(iter(extremes.values()))
    metric = _metric_key(options.metric, example)
    scoring = example.eval.model_dump(mode="json", exclude={"num_envs", "best_by"})
    requested = SearchRecord(
        space=typed, seeds=seeds, asked_metric=metric, metric=metric,
        minimize=options.minimize or is_loss(metric),
        protocol={"steps": example.steps} | {f"eval.{k}": x for k, x in mask(scoring).items()},
    )  # fmt: skip
    (setup := SearchSetup(configure, example, requested)).resume(folder)
    builds = {name: functools.partial(launch.dry_run, x, local) for name, x in extremes.items()}
    for_each("setting", builds)
    return setup


def _config_with(configure: Configure, key: str, value: Any, others: Space) -> RunConfig:
    """Return a config with this value. Keys may limit each other, so others get three tries."""
    refusals = []
    for place in ("middle", "low", "high"):
        point = {name: getattr(x, place, x.middle) for name, x in others.items()} | {key: value}
        try:
            return configure(point)
        except InputError as error:
            refusals.append((point, error))
    point, refusal = refusals[1]
    try:
        configure({})
    except InputError:  # the mistake is not in what is searched
        raise refusal from None
    raise InputError(f"--search would try {format_settings(point)}, but {refusal}")


def _with_type_of_key(configure: Configure, key: str, given: Space) -> Range | Choices:
    """Give a range the type of its key. If the key takes any type, the range keeps its own."""
    if isinstance(dimension := given[key], Choices):
        return dimension

    def type_of(value: float) -> type:
        return type(value_at(_config_with(configure, key, value, given).to_data(), key))

    low, high = dimension.extremes
    types = {type_of(low), type_of(high)}
    if dimension.size == 2 and types == {int} and type_of(float(high)) is float:
        raise InputError(
            f"--search {key}: this key takes both whole numbers and fractions. Write "
            f"{low},{high} for those two, or {low}.0:{high}.0 for a range."
        )
    if float in types:
        return dimension.of_type(float)
    return dimension.of_type(int) if types == {int} else dimension


def _metric_key(asked: str | None, config: RunConfig) -> str | None:
    """Return the metric's whole key. One that a module logs is checked only once a run logs it."""
    if not config.eval.every:
        raise InputError("a search scores trials by their evaluations. Set eval.every above 0.")
    if (name := asked or config.eval.best_by or (None if config.has_env else "loss")) is None:
        return None
    name = name.removeprefix("eval/")
    known = [f"{x}/{y}" for x in config.eval.tasks | config.eval.scenarios for y in SCORES]
    if name not in (*SCORES, *known, "loss") and ("/" not in name or name.startswith("train/")):
        message = unknown("metric", name, [*SCORES, *known])
        raise InputError(f"{message} A search compares one of the scores of an evaluation.")
    return f"eval/{name}"


def _differences(stored: SearchRecord, requested: SearchRecord) -> Iterator[str]:
    def describe(record: SearchRecord) -> dict[str, Any]:
        values: dict[str, Any] = {"--seeds": record.seeds}
        for key in stored.space | requested.space:
            values[key] = str(record.space.get(key, "not searched"))
        protocol = mask(record.protocol)
        values |= {
            k: code.identity(protocol[k]) for k in stored.protocol if k in requested.protocol
        }
        if stored.has_scores:  # until then, a misspelt metric can be corrected
            default = stored.metric if stored.asked_metric is None else "the default"
            values |= {"--metric": record.asked_metric or default, "--minimize": record.minimize}
        return values

    old, new = describe(stored), describe(requested)
    for key in (key for key in old if old[key] != new[key]):
        yield f"{key}: was {format_value(old[key]):.100}, is now {format_value(new[key]):.100}"
