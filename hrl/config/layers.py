"""Combining presets, files and overrides into the data of one config.

A source is first unfolded into layers: what it `extends`, then its own keys, then its `paper`
settings if those are switched on. Its `without_dataset` settings follow it if the run has no
dataset. `combine` applies the layers in order, and then the overrides.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pydantic

from hrl import presets as built_in
from hrl.agent.config import LIST_SLOTS, SINGLE_SLOTS
from hrl.config import merging
from hrl.config.merging import Data
from hrl.core import code, registry
from hrl.core.config import levels
from hrl.core.errors import InputError, unknown, warn_once
from hrl.data import formats
from hrl.envs.adapters import ogbench_names
from hrl.presets import Presets
from hrl.store import trust

Changes = Sequence[tuple[str, Any]]


@dataclass(frozen=True)
class Layer:
    data: Data
    folder: Path
    """Where the files that this layer names are looked for first."""
    is_preset: bool = False


def combine(source: Any, changes: Changes, folder: Path, presets: Presets) -> Data:
    """Apply the layers of `source` and then `changes`, and import the user's code on the way."""
    given = dict(changes)
    layers = _with_papers(_unfold(source, folder, presets, changes), given.get("paper"))
    envs = [given.get("env"), *(layer.data.get("env") for layer in reversed(layers))]
    env = next(filter(None, envs), None)
    datasets = [x["dataset"] for x in (*(y.data for y in layers), given) if "dataset" in x]
    layers = _with_online(layers, datasets[-1] if datasets else ogbench_names.read(env))

    # Modules must be registered before any merging, which depends on the settings that they have.
    imports = [name for layer in layers for name in _take_imports(layer.data, layer.folder)]
    data: Data = {"imports": imports}
    for key, value in (x for x in changes if x[0].partition(".")[0] == "imports"):
        merging.override(data, key, value)
    data["imports"] = list(dict.fromkeys(_take_imports(data, folder)))
    for name in (*imports, *data["imports"]):
        code.load(name)

    for layer in layers:
        own = _with_built_in_names(layer.data) if layer.is_preset else layer.data
        for_this_env = _overrides_for_env(own.pop("by_env", None), env)
        dotted = [(key, own.pop(key)) for key in list(own) if "." in str(key)]
        before = {} if layer.is_preset else merging.listed_modules(data)
        data = merging.merge(data, own)
        merging.add_to_lists(data)
        merging.warn_of_dropped(before, data)
        _override(data, [*dotted, *for_this_env], layer.folder)
    remaining = [x for x in changes if x[0] != "paper" and x[0].partition(".")[0] != "imports"]
    _override(data, remaining, folder)
    return data


def read_source(name: str | Path, folder: Path, changes: Changes) -> tuple[Path, Data]:
    """The config file that `name` stands for, and its keys."""
    path = find_source(str(name), folder)
    written = folder / Path(name).expanduser()  # a link in a run folder belongs to that run
    return path, trust.read_config(written if written.is_file() else path, changes)


def find_source(name: str, folder: Path) -> Path:
    """The file of a preset, a file of the user's, or else the packaged `examples/NAME`."""
    if name in built_in.files():
        return built_in.files()[name]
    path = Path(_locate(name, folder))
    if path.is_dir() and (path / "config.yaml").is_file():
        raise InputError(f"{name} is a folder. Did you mean {Path(name) / 'config.yaml'}?")
    if path.exists() and not path.is_dir():
        return path
    if Path(name).parent == Path("examples"):
        examples = [f"examples/{x.name}" for x in built_in.EXAMPLES.glob("*.yaml")]
        raise InputError(unknown("config file", name, examples))
    if Path(name).suffix or len(Path(name).parts) > 1:
        raise InputError(f"there is no config file {name}.")
    raise InputError(unknown("preset", name, built_in.files()))


def _locate(name: str, folder: Path) -> str:
    path, packaged = folder / Path(name).expanduser(), built_in.EXAMPLES.parent / name
    is_example = packaged.parent == built_in.EXAMPLES and packaged.exists()
    return str((packaged if is_example and not path.exists() else path).resolve())


def _unfold(
    source: Any, folder: Path, presets: Presets, changes: Changes, chain: tuple[Path, ...] = ()
) -> list[Layer]:
    """The layers of all that `source` extends, and last its own. A list is several sources."""
    if isinstance(source, list):
        return [x for each in source for x in _unfold(each, folder, presets, changes, chain)]
    if isinstance(source, Mapping):
        layer = Layer(merging.as_data(source), folder)
    elif str(source) in presets:
        layer = Layer(presets.read(str(source)), folder, is_preset=True)
    else:
        path, data = read_source(source, folder, changes)
        if path in chain:
            raise InputError(f"{path} extends itself.")
        layer, chain = Layer(data, path.parent), (*chain, path)
    parent = layer.data.pop("extends", None)
    below = [] if parent is None else _unfold(parent, layer.folder, presets, changes, chain)
    return [*below, layer]


def _with_papers(layers: list[Layer], switch: Any) -> list[Layer]:
    """Put each layer's `paper` settings after it, if the last `paper` switch is on.

    A layer's `paper` is either a switch or the mapping of settings that the switch turns on.
    """
    papers = [layer.data.pop("paper", None) for layer in layers]
    switches = [False, *(x for x in (*papers, switch) if not isinstance(x, dict | None))]
    try:
        if not pydantic.TypeAdapter(bool).validate_python(switches[-1]):
            return layers
    except pydantic.ValidationError:
        raise InputError(f"paper: write true or false, not {switches[-1]!r:.80}.") from None
    chosen, has_paper = [], False
    for layer, paper in zip(layers, papers, strict=True):
        chosen += [layer, replace(layer, data=paper)] if isinstance(paper, dict) else [layer]
        # A preset is a method of its own, so it does not inherit the paper of the one it extends.
        has_paper = isinstance(paper, dict) or (has_paper and not layer.is_preset)
    if not has_paper:
        names = [name for name in built_in.files() if "paper" in Presets().read(name)]
        raise InputError(
            "paper=true, but this config has no settings from a paper. These presets have them: "
            f"{', '.join(names)}."
        )
    return chosen


def _with_online(layers: list[Layer], dataset: Any) -> list[Layer]:
    """Put each layer's `without_dataset` settings after it, if `dataset` is None."""
    chosen = []
    for layer in layers:
        if not isinstance(online := layer.data.pop("without_dataset", {}), dict):
            raise InputError("without_dataset: this should hold keys, such as `steps: 100_000`.")
        chosen += [layer, replace(layer, data=online)] if dataset is None else [layer]
    return chosen


def _overrides_for_env(table: Any, env: Any) -> Changes:
    """The overrides in a `by_env` table that match `env`. Each key lists glob patterns."""
    if table is None or env is None:
        return []
    if not isinstance(table, dict) or not all(isinstance(x, dict) for x in table.values()):
        raise InputError("by_env: this should map patterns to overrides, as `cube-*: {steps: 5}`.")
    name = str(env).rpartition(":")[2]
    found = [x for key, x in table.items() if any(fnmatchcase(name, p) for p in str(key).split())]
    if not found:
        warn_once(f"the paper has no settings for {name}, so the method's defaults are used.")
    return [(str(key), value) for overrides in found for key, value in overrides.items()]


def _override(data: Data, changes: Changes, folder: Path) -> None:
    for key, value in changes:
        before = merging.listed_modules(data)
        merging.override(data, key, value)
        merging.warn_of_dropped({key: before.get(key, [])}, data)
    _make_paths_absolute(data, folder)


def _with_built_in_names(value: Any, key: Any = None) -> Any:
    """Make a preset name the built-in modules, even where a user's module has taken the name."""
    if isinstance(value, dict):
        return {name: _with_built_in_names(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_built_in_names(item, key) for item in value]
    is_module = isinstance(value, str) and key in ("type", *SINGLE_SLOTS, *LIST_SLOTS)
    return registry.built_in_name(value) if is_module else value


def _take_imports(data: Data, folder: Path) -> list[str]:
    """Remove `imports` from `data`, and return them with absolute paths."""
    return [_anchor(str(name), folder) for name in merging.as_list(data.pop("imports", None) or [])]


def _anchor(reference: str, folder: Path) -> str:
    """Make the file in `file.py` or `file.py:name` absolute. It may be a packaged example."""
    file, colon, name = reference.partition(":")
    if fnmatchcase(file, "examples/*.py") and not Path(file).exists():
        reference = _locate(file, folder) + colon + name
    return code.anchor(reference, folder)


def _make_paths_absolute(data: Data, folder: Path) -> None:
    """A config names files relative to its own folder, and they are stored as absolute paths."""

    def anchor(node: Any, key: str, locate: Callable[[str, Path], str] = _anchor) -> None:
        value = node.get(key) if isinstance(node, dict) else None
        if isinstance(value, str | Path):
            node[key] = locate(str(value), folder)
        elif isinstance(value, dict) and key == "encoders":
            for name in value:
                anchor(value, name)
                anchor(value[name], "model")
        elif isinstance(value, list):
            for item in value:
                anchor(item, "type")
            node[key] = [locate(x, folder) if isinstance(x, str) else x for x in value]

    for node in (data, data.get("eval")):
        anchor(node, "env")
        anchor(node, "wrappers")
    anchor(data, "dataset", formats.locate)
    anchor(data.get("data"), "transform")
    for key in ("achieved_goal", "desired_goal", "reward", "failure", "success", "encoders"):
        anchor(data.get("task"), key)
    for _, level in levels(data):
        anchor(level, "load", code.locate)
        for key in ("image_encoder", "encoders", "torso"):
            anchor(level.get("network"), key)
