"""Turning a source, a grid and named variants into the configs of a sweep."""

import functools
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hrl import presets
from hrl.config.resolve import SWEEP_KEYS, Source, find_source, load_source, read_value, resolve
from hrl.config.run import RunConfig
from hrl.core import yaml_io
from hrl.core.errors import InputError

MAX_VARIANTS, MAX_RUNS = 500, 10_000
OWN_GRID = "The grid applies to every variant. For one alone, put a `grid` inside that variant."
Seeds = str | int | Iterable[int]
Grid = Mapping[str, Sequence[Any]] | Iterable[str]
Changes = list[tuple[str, Any]]
Configure = Callable[[Mapping[str, Any]], RunConfig]
T = TypeVar("T")


def plan(
    source: Source,
    seeds: Seeds | None,
    grid: Grid,
    variants: Mapping[str, Any] | None,
    changes: Changes,
    task: Mapping[str, Any] | None = None,
    tasks: int = 1,
) -> tuple[dict[str, RunConfig], list[int]]:
    """Return each variant's config by its name, and the seeds. Arguments override a file's keys.

    `task` holds the changes of one of a suite's `tasks`. They override the source, and the
    variants, the grid and `changes` override them.
    """
    base, folder, name, written = _read(source)
    axes = dict(sorted((_read_grid(written.get("grid") or {}) | _read_grid(grid)).items()))
    named = _read_variants(written.get("variants") if variants is None else variants)
    numbers = read_seeds(written.get("seeds") if seeds is None else seeds)
    _check_keys(axes, changes, [key for own in named.values() for key in own])
    grids = {}
    for label, own in named.items():
        own_axes = _read_grid(own.pop("grid", None) or {})
        grids[label] = dict(sorted((axes | own_axes).items()))
        _check_keys(own_axes, changes)
        keys = set(dotted_keys(own))
        if twice := sorted(keys & {*grids[label], *dict(changes)} | own_axes.keys() & axes.keys()):
            raise InputError(
                f"variant {label!r} sets {twice[0]}, and so does the grid or the command, which "
                "would erase that. Drop one of the two."
            )
        if "extends" in own and _names_an_agent(base):
            raise InputError(
                f"variant {label!r} extends another source, but what all variants share names an "
                "agent or a file of its own. Leave only settings there, beside a preset."
            )
    if task is not None:
        own_keys = {key for own in named.values() for key in dotted_keys(own)}
        inherited = set(dotted_keys(load_source(base, folder), empty=False))
        inherited -= set(dotted_keys(task))
        swept = {key for each in grids.values() for key in each}
        _check_task_keys({*swept, *dict(changes), *own_keys}, inherited, tasks)
    count = sum(math.prod(map(len, each.values())) for each in grids.values())
    if count > MAX_VARIANTS or count * len(numbers) * tasks > MAX_RUNS:
        raise InputError(
            f"this sweep has {count:,} variants of {len(numbers) * tasks:,} runs. The most is "
            f"{MAX_VARIANTS} variants and {MAX_RUNS:,} runs: narrow the grid, or split the sweep."
        )
    attempts: dict[str, Callable[[], RunConfig]] = {}
    for label, values in ((k, x) for k in named for x in itertools.product(*grids[k].values())):
        own, point = named[label], list(zip(grids[label], values, strict=True))
        title = " ".join(filter(None, [label, *(f"{k}={shown(x)}" for k, x in point)])) or name
        if title in attempts:
            raise InputError(f"the variant {title!r} comes up twice. Drop the repeated value.")
        nested, dotted = _nested_and_dotted(own)
        parent = {**base, "extends": nested.pop("extends")} if "extends" in nested else base
        if task is not None:
            layer, tuning = _nested_and_dotted(task)
            parent = {**layer, "extends": parent}
            dotted = [pair for pair in tuning if pair[0] not in dotted_keys(own)] + dotted
        overrides = _in_order(dotted + changes, dict(point))
        attempts[title] = functools.partial(
            resolve, {**nested, "extends": parent}, overrides, folder
        )
    try:
        return for_each("variant", attempts), numbers
    except InputError as error:
        reason = str(error).partition("': ")[2]
        if len(named) > 1 and any(key.rpartition(".")[0] in reason for key in axes if "." in key):
            raise type(error)(f"{error} {OWN_GRID}") from None
        raise


def plan_search(
    source: Source, seeds: Seeds | None, keys: Iterable[str], changes: Changes
) -> tuple[Configure, list[int]]:
    """Return a function from values of the searched `keys` to a config, and each trial's seeds.

    The source is read once, here, so that editing it cannot change a search that is under way.
    """
    base, folder, _, written = _read(source)
    if several := [key for key in ("variants", "grid") if written.get(key)]:
        raise InputError(
            f"a search tunes one config, and its source has `{several[0]}`. Take that out, and "
            "give any choices as --search KEY=A,B."
        )
    _check_keys(keys, changes)
    data = load_source(base, folder, *map(dict(changes).get, ("paper", "env")))
    fixed = [pair for pair in changes if pair[0] != "paper"]
    numbers = read_seeds(written.get("seeds", 0) if seeds is None else seeds)
    return lambda point: resolve(data, _in_order(fixed, point), folder), numbers


def _check_keys(swept: Iterable[str], changes: Changes, of_variants: Sequence[str] = ()) -> None:
    if "seed" in (*swept, *dict(changes), *of_variants):
        raise InputError("a sweep sets each run's seed. Give the seeds with --seeds.")
    if twice := sorted(set(swept) & set(dict(changes))):
        raise InputError(f"{twice[0]} is both swept and fixed. Drop one of the two.")


def _in_order(fixed: Changes, point: Mapping[str, Any]) -> dict[str, Any]:
    """A module that is swept is set before its fixed settings, which it would otherwise erase."""
    under = tuple(f"{key}." for key in point)
    before = [pair for pair in fixed if not pair[0].startswith(under)]
    return dict([*before, *point.items(), *(x for x in fixed if x[0].startswith(under))])


def _nested_and_dotted(data: Mapping[str, Any]) -> tuple[dict[str, Any], Changes]:
    nested = {key: value for key, value in data.items() if "." not in key}
    return nested, [(key, value) for key, value in data.items() if "." in key]


def _check_task_keys(given: set[str], inherited: set[str], tasks: int) -> None:
    """Refuse what would put one task's env or data under the names of others."""
    if "env" in given:
        raise InputError("a suite names its own envs. Drop --env, or pick among them with --task.")
    if tasks > 1 and (keys := {"dataset", "eval.env"} & (given | inherited)):
        raise InputError(
            f"this would give all {tasks} tasks of the suite the same {min(keys)}. Remove it, set "
            "it for each task in a suite's file, or pick one task with --task."
        )


def for_each(kind: str, attempts: Mapping[str, Callable[[], T]]) -> dict[str, T]:
    """Call each variant's or task's function. An error names it, unless all fail in one way."""
    results: dict[str, T] = {}
    for name, attempt in attempts.items():
        try:
            results[name] = attempt()
        except InputError as error:
            others = (other for other in attempts.values() if other is not attempt)
            if not results and all(_error_of(other) == str(error) for other in others):
                raise
            raise type(error)(f"{kind} {name!r}: {error}") from None
    return results


def _error_of(attempt: Callable[[], Any]) -> str | None:
    try:
        attempt()
    except InputError as error:
        return str(error)
    return None


def read_seeds(seeds: Seeds | None) -> list[int]:
    """Read seeds given as `0-4`, `1,3,7-9`, a number or a list."""
    if seeds is None:
        raise InputError("a sweep needs seeds. Add --seeds, such as --seeds 0-4.")
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        seeds = ",".join(map(str, itertools.islice(seeds, MAX_RUNS + 1)))
    found: list[int] = []
    for part in str(seeds).split(","):
        span = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", part, re.ASCII)
        if span is None or int(span[1]) > int(span[2] or span[1]):
            raise InputError(
                f"seeds: {part!r:.40} should be a number or a range, as in 0-4 or 1,3,7."
            )
        numbers = range(int(span[1]), int(span[2] or span[1]) + 1)
        if len(found) + len(numbers) > MAX_RUNS:
            raise InputError(f"seeds: a sweep has at most {MAX_RUNS:,} runs. Ask for fewer.")
        found += numbers
    return list(dict.fromkeys(found))


def _read(source: Source) -> tuple[dict[str, Any], Path, str, dict[str, Any]]:
    """The config that all variants share, its folder, its name, and its keys of a sweep."""
    folder, name = Path.cwd(), "agent"
    if isinstance(source, str) and source in presets.files():
        return {"extends": source}, folder, source, {}
    if isinstance(source, str | Path):
        path = find_source(str(source), folder)
        data, folder, name = yaml_io.read_file(path), path.parent, path.stem
    else:
        data = dict(source) if isinstance(source, Mapping) else resolve(source).to_data()
    written = {key: data.pop(key) for key in SWEEP_KEYS if key in data}
    try:
        load_source(data, folder)
    except InputError as error:  # it is in what all variants share
        raise InputError(
            f"{source}: {error}" if isinstance(source, str | Path) else error
        ) from None
    return data, folder, name, written


def _names_an_agent(base: dict[str, Any]) -> bool:
    agent = base.get("agent")
    acting = (
        [agent.get(slot) for slot in ("learner", "policy")] if isinstance(agent, Mapping) else []
    )
    typed = any(x.get("type") if isinstance(x, Mapping) else x for x in acting)
    return typed or str(base.get("extends", "her")) not in presets.files()


def dotted_keys(data: Mapping[str, Any], prefix: str = "", empty: bool = True) -> Iterator[str]:
    """The path of each value. Those that are None count only with `empty`."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from dotted_keys(value, f"{prefix}{key}.", empty)
        elif empty or value is not None:
            yield f"{prefix}{key}"


def _read_variants(variants: Any) -> dict[str, dict[str, Any]]:
    if variants is None:
        return {"": {}}
    if not isinstance(variants, Mapping) or not variants:
        raise InputError("variants: this should map each variant's name to what it changes.")
    named = {}
    for name, own in variants.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"variants: the name {name!r} should be text. Put it in quotes.")
        if not isinstance(own, Mapping | None):
            raise InputError(
                f"variant {name!r}: write its changes as keys, such as 'extends: her'."
            )
        named[name] = {str(key): value for key, value in (own or {}).items()}
    return named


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
            raise InputError(
                f"grid: {text!r} should be KEY=A,B, such as agent.learner.gamma=0.9,0.99."
            )
        if key in axes:
            raise InputError(f"grid: {key} is given twice. List all its values once.")
        axes[key] = [read_value(key, part) for part in parts]
    return axes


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


def shown(value: Any) -> str:
    """A setting's value as it would be typed."""
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
    )
