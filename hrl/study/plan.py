"""Turning a source, a grid and named variants into the configs of a sweep."""

import functools
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hrl import presets as built_in
from hrl.config.layers import read_source
from hrl.config.resolve import SWEEP_KEYS, Source, load_source, read_value, resolve
from hrl.config.run import RunConfig
from hrl.core.errors import InputError
from hrl.presets import Presets

MAX_VARIANTS, MAX_RUNS = 500, 10_000
GRID_HINT = "The grid applies to every variant. For one alone, put a `grid` inside that variant."
Seeds = str | int | Iterable[int]
Grid = Mapping[str, Sequence[Any]] | Iterable[str]
Changes = list[tuple[str, Any]]
Data = dict[str, Any]
T = TypeVar("T")


class SweepSource:
    """A sweep's source, split into the config that all variants share and the sweep's own keys."""

    def __init__(self, source: Source, changes: Changes) -> None:
        self.changes, self.folder, self.name = changes, Path.cwd(), "agent"
        self.base: Data
        if isinstance(source, str) and source in built_in.files():
            self.base, self.name = {"extends": source}, source
        elif isinstance(source, str | Path):
            path, self.base = read_source(source, self.folder, changes)
            self.folder, self.name = path.parent, path.stem
        else:
            self.base = dict(source) if isinstance(source, Mapping) else resolve(source).to_data()
        self.sweep_keys = {key: self.base.pop(key) for key in SWEEP_KEYS if key in self.base}
        try:
            self._inherited = set(dotted_keys(load_source(self.base, self.folder), empty=False))
        except InputError as error:  # no variant is to blame for it
            prefix = f"{source}: " * isinstance(source, str | Path)
            raise InputError(f"{prefix}{error}") from None

    def seeds(self, given: Seeds | None, default: int | None = None) -> list[int]:
        return read_seeds(self.sweep_keys.get("seeds", default) if given is None else given)

    def variants(
        self, grid: Grid, variants: Mapping[str, Any] | None, tasks: Mapping[Any, Data], seeds: int
    ) -> dict[tuple[str, str | None], Callable[[Presets], RunConfig]]:
        """Return the function that makes each config, by the names of its variant and its task.

        `grid` and `variants` override those in the source. `tasks` holds what each task of a suite
        changes. A task overrides the source, and is overridden by variants, grid and `changes`.
        """
        axes = _read_grid(self.sweep_keys.get("grid") or {}) | _read_grid(grid)
        named = _read_variants(self.sweep_keys.get("variants") if variants is None else variants)
        self._check_keys(axes, [key for own in named.values() for key in own])
        grids = {name: self._grid_of(name, own, axes) for name, own in named.items()}
        given = {key for name, own in named.items() for key in (*dotted_keys(own), *grids[name])}
        _check_suite(tasks, {*given, *dict(self.changes)}, self._inherited)
        count = sum(math.prod(map(len, own.values())) for own in grids.values())
        runs = seeds * max(len(tasks), 1)
        if count > MAX_VARIANTS or count * runs > MAX_RUNS:
            raise InputError(
                f"this sweep has {count:,} variants of {runs:,} runs. The most is {MAX_VARIANTS} "
                f"variants and {MAX_RUNS:,} runs: narrow the grid, or split the sweep."
            )
        modules = [key.rpartition(".")[0] for key in axes if "." in key and len(named) > 1]

        def configure(own: Data, task: Data, point: Data, presets: Presets) -> RunConfig:
            try:
                return self._resolve(own, task, point, presets)
            except InputError as error:
                if any(module in str(error) for module in modules):
                    raise type(error)(f"{error} {GRID_HINT}") from None
                raise

        makers: dict[tuple[str, str | None], Callable[[Presets], RunConfig]] = {}
        for name, values in ((k, x) for k in named for x in itertools.product(*grids[k].values())):
            point = dict(zip(grids[name], values, strict=True))
            title = " ".join(filter(None, [name, format_settings(point)])) or self.name
            for task, changes in (tasks or {None: {}}).items():
                if (title, task) in makers:
                    raise InputError(f"the variant {title!r} comes up twice. Drop the repeat.")
                makers[title, task] = functools.partial(configure, named[name], changes, point)
        return makers

    def searched(self, keys: Iterable[str], presets: Presets) -> Callable[[Data], RunConfig]:
        """Return a function from values of the searched `keys` to a config.

        All files are read now, so editing them cannot change a search that is under way.
        """
        if several := [key for key in ("variants", "grid") if self.sweep_keys.get(key)]:
            raise InputError(
                f"a search tunes one config, and its source has `{several[0]}`. Take that out, and "
                "give any choices as --search KEY=A,B."
            )
        self._check_keys(keys)
        data = load_source(self.base, self.folder, self.changes, presets)
        fixed = [pair for pair in self.changes if pair[0] != "paper"]
        return lambda point: resolve(data, _in_order(fixed, point), self.folder)

    def _resolve(self, own: Data, task: Data, point: Data, presets: Presets) -> RunConfig:
        """Make one config. Dotted keys become overrides, so that they outlast a swept module."""
        base = self.base | {key: own[key] for key in own if key == "extends"}
        layers = [
            {k: x for k, x in y.items() if "." not in k and k != "extends"} for y in (task, own)
        ]
        dotted = [(k, x) for k, x in task.items() if "." in k and k not in dotted_keys(own)]
        dotted += [(k, x) for k, x in own.items() if "." in k]
        overrides = _in_order(dotted + self.changes, point)
        return resolve({"extends": [base, *layers]}, overrides, self.folder, presets)

    def _grid_of(self, name: str, own: Data, axes: Data) -> Data:
        """Take a variant's own grid out of `own`, and return it joined with the shared `axes`."""
        own_axes = _read_grid(own.pop("grid", None) or {})
        self._check_keys(own_axes)
        later = {*axes, *own_axes, *dict(self.changes)}
        if twice := sorted(later.intersection(dotted_keys(own)) | own_axes.keys() & axes.keys()):
            raise InputError(
                f"variant {name!r} sets {twice[0]}, and so does the grid or the command, which "
                "would erase that. Drop one of the two."
            )
        if "extends" in own and _names_an_agent(self.base):
            raise InputError(
                f"variant {name!r} extends another source, but what all variants share names an "
                "agent or a file of its own. Leave only settings there, beside a preset."
            )
        return dict(sorted((axes | own_axes).items()))

    def _check_keys(self, swept: Iterable[str], of_variants: Sequence[str] = ()) -> None:
        if "seed" in (*swept, *dict(self.changes), *of_variants):
            raise InputError("a sweep sets each run's seed. Give the seeds with --seeds.")
        if twice := sorted(set(swept) & set(dict(self.changes))):
            raise InputError(f"{twice[0]} is both swept and fixed. Drop one of the two.")


def for_each(kind: str, attempts: Mapping[str, Callable[[], T]]) -> dict[str, T]:
    """Call each function. An error names its variant or task, unless all fail in the same way."""

    def error_of(attempt: Callable[[], T]) -> str | None:
        try:
            attempt()
        except InputError as error:
            return str(error)
        return None

    results: dict[str, T] = {}
    for name, attempt in attempts.items():
        try:
            results[name] = attempt()
        except InputError as error:
            others = (other for other in attempts.values() if other is not attempt)
            if not results and all(error_of(other) == str(error) for other in others):
                raise
            raise type(error)(f"{kind} {name!r}: {error}") from None
    return results


def read_seeds(seeds: Seeds | None) -> list[int]:
    """Read seeds given as `0-4`, `1,3,7-9`, a number or a list."""
    if seeds is None:
        raise InputError("a sweep needs seeds. Add --seeds, such as --seeds 0-4.")
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        seeds = ",".join(map(str, itertools.islice(seeds, MAX_RUNS + 1)))
    found: list[int] = []
    for part in str(seeds).split(","):
        span = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", part, re.ASCII)
        if span is None or not (numbers := range(int(span[1]), int(span[2] or span[1]) + 1)):
            raise InputError(f"seeds: {part!r:.40} should be a number or a range, such as 0-4.")
        if len(found) + len(numbers) > MAX_RUNS:
            raise InputError(f"seeds: a sweep has at most {MAX_RUNS:,} runs. Ask for fewer.")
        found += numbers
    return list(dict.fromkeys(found))


def dotted_keys(data: Mapping[str, Any], prefix: str = "", empty: bool = True) -> Iterator[str]:
    """Yield the dotted key of each value. Values that are None count only with `empty`."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from dotted_keys(value, f"{prefix}{key}.", empty)
        elif empty or value is not None:
            yield f"{prefix}{key}"


def split_values(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"""\B"[^"]*"|\B'[^']*'|.""", text, re.S):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def format_value(x: Any) -> str:
    """Write a setting's value as it would be typed."""
    return x if isinstance(x, str) else json.dumps(x, separators=(",", ":"), default=str)


def format_settings(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={format_value(value)}" for key, value in settings.items())


def _in_order(fixed: Changes, point: Mapping[str, Any]) -> Data:
    """Order overrides so that a swept module is set before its settings, and cannot erase them."""
    under = tuple(f"{key}." for key in point)
    before = [pair for pair in fixed if not pair[0].startswith(under)]
    return dict([*before, *point.items(), *(x for x in fixed if x[0].startswith(under))])


def _check_suite(tasks: Mapping[str, Data], given: set[str], inherited: set[str]) -> None:
    """Refuse settings that would put one task's env or data under the names of the others."""
    if tasks and "env" in given:
        raise InputError("a suite names its own envs. Drop --env, or pick among them with --task.")
    for changes in tasks.values() if len(tasks) > 1 else ():
        if keys := {"dataset", "eval.env"} & (given | inherited - set(dotted_keys(changes))):
            raise InputError(
                f"this would give all {len(tasks)} tasks of the suite the same {min(keys)}. Remove "
                "it, set it for each task in a suite's file, or pick one task with --task."
            )


def _names_an_agent(base: Data) -> bool:
    agent = base["agent"] if isinstance(base.get("agent"), Mapping) else {}
    modules = agent.get("learner"), agent.get("policy")
    has_type = any(x.get("type") if isinstance(x, Mapping) else x for x in modules)
    return has_type or str(base.get("extends", "her")) not in built_in.files()


def _read_variants(variants: Any) -> dict[str, Data]:
    if variants is None:
        return {"": {}}
    if not isinstance(variants, Mapping) or not variants:
        raise InputError("variants: this should map each variant's name to what it changes.")
    for name, own in variants.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"variants: the name {name!r} should be text. Put it in quotes.")
        if not isinstance(own, Mapping | None):
            raise InputError(f"variant {name!r}: write its changes as keys, as in 'extends: her'.")
    return {name: {str(k): x for k, x in (own or {}).items()} for name, own in variants.items()}


def _read_grid(grid: Any) -> dict[str, list[Any]]:
    if isinstance(grid, Mapping):
        for key, values in grid.items():
            if not isinstance(values, list | tuple) or not values:
                raise InputError(f"grid: {key} needs a list of values, such as [0.9, 0.99].")
        return {str(key): list(values) for key, values in grid.items()}
    axes: dict[str, list[Any]] = {}
    for text in grid if isinstance(grid, list | tuple) else [grid]:
        key, equals, values = (part.strip() for part in str(text).partition("="))
        if not (key and equals and all(parts := split_values(values))):
            raise InputError(f"grid: {text!r} should be KEY=A,B, such as num_envs=4,8.")
        if key in axes:
            raise InputError(f"grid: {key} is given twice. List all its values once.")
        axes[key] = [read_value(key, part) for part in parts]
    return axes
