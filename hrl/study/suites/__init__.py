"""Suites: a benchmark's tasks, with their budgets, their protocol and any published scores.

Each built-in suite is a YAML file in this folder, whose first line describes it.
"""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import pydantic

from hrl.config.resolve import SWEEP_KEYS, load_source, resolve
from hrl.core import code, yaml_io
from hrl.core.config import Config, Keys, parse
from hrl.core.errors import InputError, unknown
from hrl.core.secrets import mask
from hrl.study.plan import Data, dotted_keys, for_each
from hrl.study.settings import value_at

TASK_KEYS = (
    "env", "env_kwargs", "wrappers", "reset_options", "dataset", "data.transform",
    "data.offline_steps", "task.success", "task.reward", "task.failure", "eval.env",
    "eval.env_kwargs", "eval.tasks", "eval.stochastic", "eval.max_steps",
)  # fmt: skip
"""The keys that define a task. They are part of the protocol even at their defaults."""
BUDGET_KEYS = ("steps", "eval.every", "eval.episodes", "eval.scenarios")
"""These keys are part of the protocol only where the suite sets them."""


class Published(Config):
    """Scores from elsewhere, in the suite's first metric and by its protocol."""

    credit: str = pydantic.Field(min_length=1)
    """Whose scores these are, and how they were measured."""
    learner: Data = {}  # noqa: RUF012
    """The published learners' settings, such as `batch_size`, to compare with a run's."""
    scores: dict[str, dict[str, float]]
    """The scores by task, and then by method."""


class SuiteTask(Config):
    protocol: Data = {}  # noqa: RUF012
    """The resolved value of each key that a run must share with the suite, by dotted path."""
    scale: tuple[float, float] | None = None
    """The scores in the first metric that count as 0 and as 1 over tasks."""

    @property
    def env(self) -> tuple[Any, Any]:
        return code.identity(self.protocol.get("env")), mask(self.protocol.get("env_kwargs"))


class Suite(Config):
    """What a report needs of a suite. A sweep keeps it in `sweep.json`."""

    name: str
    metrics: Keys = ()
    tasks: dict[str, SuiteTask]
    published: Published | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if odd := [metric for metric in self.metrics if "/" not in metric]:
            raise ValueError(f"metrics: {odd[0]!r} should be a logged key, such as eval/success.")
        scales = {name: task.scale for name, task in self.tasks.items() if task.scale}
        if (self.published or scales) and not self.metrics:
            raise ValueError(
                "say what `published` and `scale` are in, such as 'metrics: [eval/success]'."
            )
        if flat := [name for name, (low, high) in scales.items() if low >= high]:
            raise ValueError(f"tasks.{flat[0]}.scale: the second score must be above the first.")
        for name, scores in self.published.scores.items() if self.published else ():
            if name not in self.tasks:
                raise ValueError(f"published.scores: {unknown('task', name, self.tasks)}")
            if "success" in self.metrics[0] and not all(0 <= x <= 1 for x in scores.values()):
                raise ValueError(f"published.scores.{name}: write success from 0 to 1, as 0.82.")
        return self


def files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def read(source: str | Path, chosen: Sequence[str] = ()) -> tuple[Suite, dict[str, Data]]:
    """Read a suite by its name or file. Also return what each `chosen` task changes in a config.

    Those changes are nested, except for dotted keys under `agent`, which may reach into lists.
    """
    path = files().get(str(source)) or Path(source).expanduser()
    if not path.exists():
        is_file = path.suffix or len(path.parts) > 1
        raise InputError(
            f"there is no suite file {source}." if is_file else unknown("suite", source, files())
        )
    shared = yaml_io.read_file(path)
    described = {key: shared.pop(key) for key in ("metrics", "published") if key in shared}
    try:
        written = _read_tasks(shared.pop("tasks", None))
        attempts = {
            name: functools.partial(_resolve_task, name, shared, own, path.resolve().parent)
            for name, own in written.items()
        }
        found = for_each("task", attempts)
        tasks = {name: task for name, (task, _) in found.items()}
        suite = parse(Suite, {"name": path.stem, "tasks": tasks, **described})
        if missing := [name for name in chosen if name not in tasks]:
            raise InputError(unknown("task", missing[0], tasks))
    except InputError as error:
        raise InputError(f"suite {source}: {error}") from None
    return suite, {name: x for name, (_, x) in found.items() if name in (chosen or found)}


def _read_tasks(tasks: Any) -> dict[str, Data]:
    if not tasks or not isinstance(tasks, list | Mapping):
        raise InputError("it needs `tasks`: a list of env ids, or each name with its settings.")
    named = {}
    for name, own in tasks.items() if isinstance(tasks, Mapping) else ((x, None) for x in tasks):
        if isinstance(name, Mapping):
            raise InputError("tasks: to give tasks settings, write `NAME:` for each, with no dash.")
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"tasks: the name {name!r} should be text. Put it in quotes.")
        if name in named:
            raise InputError(f"tasks: {name} is listed twice.")
        if not isinstance(own, Mapping | None):
            raise InputError(f"task {name!r}: write its settings as keys, such as 'steps: 50_000'.")
        named[str(name)] = dict(own or {})
    return named


def _resolve_task(name: str, shared: Data, own: Data, folder: Path) -> tuple[Data, Data]:
    """Return the fields of a `SuiteTask`, and its changes: the `shared` ones, then its `own`."""
    both = shared | own
    if keys := both.keys() & {"extends", "seed", *SWEEP_KEYS}:
        raise InputError(f"`{min(keys)}` is for the sweep to set. Take it out of the suite.")
    dotted = {key: x for key, x in both.items() if str(key).startswith("agent.")}
    layers = [{k: x for k, x in y.items() if k not in ("scale", *dotted)} for y in (shared, own)]
    nested = load_source({"extends": [{"env": name}, *layers]}, folder)
    config = resolve({**nested, "agent": {"policy": "random"}}).to_data()
    if config["dataset"]:  # an env's name can bring one, which then replaces the source's too
        nested["dataset"] = config["dataset"]
    given = [f"{key}." for key in dotted_keys(nested)]
    budget = [key for key in BUDGET_KEYS if any(x.startswith(f"{key}.") for x in given)]
    protocol = mask({key: value_at(config, key) for key in (*TASK_KEYS, *budget)})
    return {"protocol": protocol, "scale": both.get("scale")}, nested | dotted
