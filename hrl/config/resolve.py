"""Turning a source and its overrides into one validated config."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hrl.agent.config import AgentConfig
from hrl.config import arguments, env_specs, layers, merging, ogbench_files
from hrl.config.merging import Data
from hrl.config.run import RunConfig
from hrl.core import secrets, yaml_io
from hrl.core.config import parse
from hrl.core.errors import InputError
from hrl.presets import Presets
from hrl.store import reuse

Source = str | Path | Mapping[str, Any] | AgentConfig | RunConfig
Overrides = Mapping[str, Any] | Iterable[str]
SWEEP_KEYS = ("variants", "grid", "seeds")


def resolve(
    source: Source,
    overrides: Overrides = (),
    folder: Path | None = None,
    presets: Presets | None = None,
    **settings: Any,
) -> RunConfig:
    """Build the config of one run.

    Args:
        source: A preset's name, a YAML file, a mapping like such a file, or a config.
        overrides: Values by dotted key, or `KEY=VALUE` strings.
        folder: Where relative paths start. By default, the working directory.
        presets: The presets that a run began with. By default, those that come with hrl.
        settings: Further overrides, which are applied first. None leaves a key as it is.
    """
    changes = [(key, value) for key, value in settings.items() if value is not None]
    data = _combine(source, changes + read_overrides(overrides), folder, presets)
    if swept := [key for key in SWEEP_KEYS if key in data]:
        raise InputError(f"`{swept[0]}` describes several runs. Start them with `hrl sweep`.")
    secrets.mask(data)  # from now on, these secrets are also hidden in error messages
    env_specs.fill_in(data)
    ogbench_files.fill_in(data)
    reuse.fill_in(data, merging.merge)
    config = parse(RunConfig, arguments.settle(data))
    if config.has_env:
        return config
    # A run with a dataset and no env cannot record, whatever its preset asks for.
    return config.model_copy(update={"video": config.video.model_copy(update={"every": 0})})


def load_source(
    source: Source, folder: Path, changes: layers.Changes = (), presets: Presets | None = None
) -> Data:
    """The keys of `source`, merged over those of what it `extends`, and not yet validated.

    Of the `changes`, it applies only those that choose among a preset's keys.
    """
    changes = [(key, x) for key, x in changes if key in ("paper", "env", "dataset")]
    return _combine(source, changes, folder, presets)


def _combine(source: Source, changes: layers.Changes, folder: Any, presets: Presets | None) -> Data:
    presets = presets or Presets()
    if missing := [key for key, value in presets.applied or () if (key, value) not in changes]:
        raise InputError(f"this run was begun with the override {missing[0]}. Give it again.")
    changes = [change for change in changes if change not in (presets.applied or ())]
    if isinstance(source, AgentConfig | RunConfig):
        source = source.to_data() if isinstance(source, RunConfig) else {"agent": source}
    return layers.combine(source, changes, folder or Path.cwd(), presets)


def read_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    """Return (dotted key, value) pairs, given a mapping or `KEY=VALUE` strings."""
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    changes = list[tuple[str, Any]]()
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{text!r} should be KEY=VALUE, such as agent.learner.gamma=0.9.")
        if not value.strip():
            raise InputError(
                f"{text} has no value. Is a shell variable unset? For no value, write {text}null."
            )
        if merging.adds(key := key.strip()) and key in dict(changes):
            raise InputError(f"{key} is given twice. Add several modules at once: '{key}=[a, b]'.")
        changes.append((key, read_value(key, value)))
    return changes


def plain_overrides(overrides: Overrides) -> Data:
    """Return overrides as plain values by dotted key, which can be sent to a process as JSON."""
    return arguments.settle(merging.as_data(dict(read_overrides(overrides))))


def read_value(key: str, text: str) -> Any:
    """Parse an override's value as YAML, but keep text that holds a colon or a hash as it is."""
    if text.lstrip().startswith(("[", "{", '"', "'")):
        return yaml_io.read_text(text, f"the value of {key}")
    if ":" in text or "#" in text:
        return text
    try:
        value = yaml_io.read_text(text, key)
    except InputError:
        return text
    is_name = key.startswith("wandb.") or key.endswith(".load")
    if is_name or key in ("video.scenario", "dataset"):  # `007` and `1.10` are names here
        return None if value is None else text
    return value if isinstance(value, int | float | yaml_io.Ambiguous | None) else text
