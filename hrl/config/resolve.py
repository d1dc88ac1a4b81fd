"""From a preset, a file or a Python config, and overrides, to one validated config."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from hrl import presets
from hrl.agent.config import AgentConfig
from hrl.config import arguments, env_specs, merging, ogbench_files, paper
from hrl.config.merging import Data, as_data, override
from hrl.config.run import RunConfig
from hrl.core import code, yaml_io
from hrl.core.config import parse
from hrl.core.errors import InputError, unknown
from hrl.data import formats
from hrl.store import reuse

Source = str | Path | Mapping[str, Any] | AgentConfig | RunConfig
Overrides = Mapping[str, Any] | Iterable[str]
_NAMES = ("video.scenario", "dataset")
SWEEP_KEYS = ("variants", "grid", "seeds")
log = logging.getLogger("hrl")


def resolve(
    source: Source, overrides: Overrides = (), folder: Path | None = None, **settings: Any
) -> RunConfig:
    """Apply `settings` that are not None, then `overrides`, to `source`, read from `folder`."""
    changes = [(key, value) for key, value in settings.items() if value is not None]
    changes += read_overrides(overrides)
    data = load_source(source, folder or Path.cwd(), *map(dict(changes).get, ("paper", "env")))
    changes = [change for change in changes if change[0] != "paper"]
    for key, value in changes:
        if key.partition(".")[0] == "imports":
            override(data, key, value)
    _import_all(data, folder)
    for key, value in changes:
        before = merging.listed_modules(data)
        override(data, key, value)
        merging.warn_of_dropped({key: before.get(key, [])}, data)
    _import_all(data, folder)
    if swept := [key for key in SWEEP_KEYS if key in data]:
        raise InputError(f"`{swept[0]}` describes several runs. Start them with `hrl sweep`.")
    env_specs.fill_in(data)
    ogbench_files.fill_in(data)
    reuse.fill_in(data.get("agent"), merging.merge)
    return _with_no_env(parse(RunConfig, arguments.settle(data, ask_env=True)))


def _with_no_env(config: RunConfig) -> RunConfig:
    """A run that has only a dataset cannot evaluate or record, whatever its preset asks for."""
    if config.dataset is None or config.env or config.eval.env:
        return config
    never = {x: getattr(config, x).model_copy(update={"every": 0}) for x in ("eval", "video")}
    return config.model_copy(update=never)


def read_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    """(dotted key, value) pairs, from a mapping or from `KEY=VALUE` strings."""
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    changes = list[tuple[str, Any]]()
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{text!r} should be KEY=VALUE, such as agent.learner.gamma=0.9.")
        if not value.strip():
            log.warning("%s has no value, and is read as %snull.", text, text)
        if merging.adds(key := key.strip()) and key in dict(changes):
            raise InputError(f"{key} is given twice. Add several modules at once: '{key}=[a, b]'.")
        changes.append((key, read_value(key, value)))
    return changes


def plain_overrides(overrides: Overrides) -> Data:
    """The same as plain values by dotted key, which can be sent to another process as JSON."""
    return arguments.settle(as_data(dict(read_overrides(overrides))))


def read_value(key: str, text: str) -> Any:
    """A YAML value, except that text stays text, whatever YAML would make of a colon or a hash."""
    if text.lstrip().startswith(("[", "{", '"', "'")):
        return yaml_io.read_text(text, f"the value of {key}")
    if ":" in text:
        return text
    try:
        value = yaml_io.read_text(text, key)
    except InputError:
        return text
    is_name = key.startswith("wandb.") or key.endswith(".load") or key in _NAMES
    is_literal = value is None or (isinstance(value, int | float | yaml_io.Bare) and not is_name)
    return value if is_literal and "#" not in text else text


def load_source(source: Source, folder: Path, published: Any = None, env: Any = None) -> Data:
    """The keys of `source`, merged over those of what it `extends`, and not yet validated.

    `published` and `env` are the values of the overrides `paper` and `env`, if there are any.
    """
    layers = _layers(source, folder)
    users = [id(data) for path, data in layers if path not in presets.files().values()]
    data, *changes = paper.choose(layers, published)
    merging.add_to_lists(data)
    env = env or next((x["env"] for x in reversed([data, *changes]) if x.get("env")), None)
    for change in changes:
        for_this_env = paper.for_env(change.pop("by_env", None), env)
        _import_all(data)
        _import_all(change)
        change["imports"] = list(dict.fromkeys([*data["imports"], *change["imports"]]))
        before = merging.listed_modules(data) if id(change) in users else {}
        data = merging.merge(data, change)
        merging.add_to_lists(data)
        merging.warn_of_dropped(before, data)
        for key, value in for_this_env:
            override(data, key, value)
    return data


def _layers(source: Source, folder: Path, chain: tuple[Path, ...] = ()) -> list[paper.Layer]:
    """All that `source` extends, and last itself."""
    path = None
    if isinstance(source, RunConfig):
        return [(None, source.to_data())]
    if isinstance(source, AgentConfig):
        return [(None, {"agent": source.model_dump(mode="json")})]
    if isinstance(source, Mapping):
        data = as_data(source)
    else:
        path = find_source(str(source), folder)
        if path in chain:
            raise InputError(f"{path} extends itself.")
        data, folder, chain = yaml_io.read_file(path), path.parent, (*chain, path)
    _anchor_paths(data, folder)
    if isinstance(data.get("paper"), dict):
        _anchor_paths(data["paper"], folder)
    if (parent := data.pop("extends", None)) is None:
        return [(path, data)]
    parent = parent if isinstance(parent, dict) else str(parent)
    return [*_layers(parent, folder, chain), (path, data)]


def find_source(name: str, folder: Path) -> Path:
    if name in presets.files():
        return presets.files()[name]
    path = folder / Path(name).expanduser()
    if path.is_dir() and (path / "config.yaml").is_file():
        raise InputError(f"{name} is a folder. Did you mean {Path(name) / 'config.yaml'}?")
    if path.exists() and not path.is_dir():
        return path.resolve()
    if Path(name).suffix or len(Path(name).parts) > 1:
        hint = " hrl's examples are in its repository, and are not installed with it."
        is_example = Path(name).parts[0] == "examples" and not Path("examples").exists()
        raise InputError(f"there is no config file {name}.{hint * is_example}")
    raise InputError(unknown("preset", name, presets.files()))


def _import_all(data: Data, folder: Path | None = None) -> None:
    imports = data.get("imports") or []
    data["imports"] = imports if isinstance(imports, list) else [imports]
    _anchor_paths(data, folder or Path.cwd())
    for source in data["imports"]:
        code.load(str(source))


def _anchor_paths(data: Data, folder: Path) -> None:
    """Files that a config names are relative to it, and are stored as absolute paths."""

    def anchor(node: Any, key: Any, change: Callable[[str, Path], str] = code.anchor) -> None:
        value = node.get(key) if isinstance(node, dict) else None
        if isinstance(value, str | Path):
            node[key] = change(str(value), folder)
        elif isinstance(value, list):
            for item in value:
                anchor(item, "type")
            node[key] = [change(x, folder) if isinstance(x, str) else x for x in value]

    for key in ("imports", "env", "wrappers"):
        anchor(data, key)
    anchor(data, "dataset", formats.locate)
    anchor(data.get("eval"), "env")
    anchor(data.get("data"), "transform")
    for key in ("achieved_goal", "desired_goal", "reward", "failure", "success"):
        anchor(data.get("task"), key)
    level = data.get("agent")
    while isinstance(level, dict):
        anchor(level, "load", code.locate)
        for key in ("image_encoder", "torso"):
            anchor(level.get("network"), key)
        level = level.get("below")
