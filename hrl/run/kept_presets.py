"""A run, sweep or search keeps the presets that it began with, so the same command resumes it."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from hrl import presets as built_in
from hrl.config.merging import Data
from hrl.config.resolve import read_overrides
from hrl.config.run import RunConfig
from hrl.core.config import levels
from hrl.core.errors import InputError, warn_once
from hrl.presets import Presets
from hrl.run import resume
from hrl.store import files, formats, trust
from hrl.store.folder import RunFolder

FILE = "presets.json"
_TRAINING_KEYS = ("agent", "task", "num_envs")
_PRESET_KEYS = (*_TRAINING_KEYS, "steps", "eval", "video", "checkpoint", "log")
"""The keys that presets set. All others come from the command alone."""


def read(folder: Path) -> Presets:
    """The presets that `folder` keeps. A new folder keeps none yet."""
    if not (folder / FILE).is_file():
        return Presets()
    with contextlib.suppress(files.Damaged):  # the run's config is still there to compare with
        stored = formats.open_json(folder / FILE, "config")
        version, kept = stored["format"], stored.get("presets", {})
        for preset in kept.values():  # those that hrl stored name no code but hrl's own
            own = {"extends": None} if str(preset.get("extends")) in Presets(kept) else {}
            trust.require(RunFolder(folder), preset | own)
        return Presets({name: formats.migrate("config", x, version) for name, x in kept.items()})
    return Presets()


def write(folder: Path, presets: Presets) -> None:
    """Store `presets`, unless the folder's `config.yaml` is to remain its preset."""
    if presets.applied is None and (presets.kept or not RunFolder(folder).config_file.exists()):
        stored = {"format": formats.VERSIONS["config"], "presets": presets.kept}
        files.write_json(folder / FILE, stored)


def config_for(
    run: RunFolder, configure: Callable[[Presets], RunConfig], kept: Presets
) -> tuple[RunConfig, Presets]:
    """Return the config with which a command starts or resumes `run`, and the presets it used.

    They are `kept`, unless the run keeps no presets and the installed ones give another config.
    Then the run's own `config.yaml` is the preset.

    Args:
        run: The folder of a run, which need not exist yet.
        configure: Resolves the command's config with the given presets.
        kept: The presets of the run's folder, or of its sweep or search.
    """
    config = None
    try:
        resume.check(run, config := configure(kept))
    except InputError as refusal:
        if (run.path / FILE).exists() or not run.config_file.is_file():
            raise
        try:
            own = config_as_preset(RunFolder.open(run.path), config)
            resume.check(run, config := configure(own))
        except trust.Untrusted:
            raise
        except InputError:
            raise refusal from None
        warn_once(f"{run.path} continues with its own config.yaml, since its preset has changed.")
        return config, own
    return config, kept


def config_as_preset(run: RunFolder, today: RunConfig | None) -> Presets:
    """Let a run's config stand in for its preset, but for no other."""
    stored, command = run.config(), run.record.get("command") or []
    preset = {key: stored[key] for key in _PRESET_KEYS if key in stored}
    trust.require(run, preset, today and today.to_data())
    names = [word for word in command if word in built_in.files()][:1]
    if not names:  # it was begun from a file or from Python, so only its modules identify it
        is_same = today is None or _main_modules(today.to_data()) == _main_modules(stored)
        names, preset["paper"] = list(built_in.files()) if is_same else [], {}
    overrides = [
        word
        for word in command
        if (key := word.partition("=")[0].split("."))[0] in (*_TRAINING_KEYS, "paper")
        and key[-1] not in resume.FREE_LEVEL_KEYS
        and "=" in word
    ]
    return Presets(dict.fromkeys(names, preset), read_overrides(overrides))


def _main_modules(config: Data) -> list[str | None]:
    """The modules that name a method. Below a link, a preset may change its learner."""
    slots = ("policy", "link", "relabel", "goals")
    found = [level.get(x) for _, level in levels(config) for x in slots]
    return [(x or {}).get("type") for x in (config["agent"].get("learner"), *found)]
