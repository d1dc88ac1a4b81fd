"""The record of the user's code that made a run: copies in `code/`, and hashes in `run.json`.

`run.json` lists under `code` each version that trained the run, oldest first, as
`{"step": FIRST_STEP, "folder": "code/...", "files": {NAME: SHA256}}`. `files` is null for steps
that were trained before hrl kept this record. The copies are for reading; hrl never runs them.
"""

import contextlib
import functools
import inspect
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from hrl.config.run import RunConfig
from hrl.core import code
from hrl.run import code_files
from hrl.store import code_copies, trust
from hrl.store.folder import RunFolder

Hashes = dict[str, str]
"""The SHA-256 of each file, by a name that does not depend on where the project is."""

log = logging.getLogger("hrl")
_first_read: dict[Path, bytes] = {}


def hashes(config: RunConfig) -> Hashes:
    """Hash the user's files that `config` uses, as they are now."""
    return code_copies.hashes(_contents(config)[0])


def history(record: Mapping[str, Any]) -> list[Hashes | None]:
    """List the versions that trained a run, oldest first. An unrecorded version is None."""
    return [version["files"] for version in record.get("code", ())] or [None]


def edits(old: Hashes, new: Hashes) -> str:
    """Describe the differences, if any, as in `env.py was edited, util.py is new`."""
    what = {name: "was edited" if name in old else "is new" for name in new}
    names = sorted(name for name in old | new if old.get(name) != new.get(name))
    return ", ".join(f"{name} {what.get(name, 'is no longer used')}" for name in names)


def edits_since(record: Mapping[str, Any], config: RunConfig) -> str:
    """Describe the edits since a run was last trained, if its code was recorded."""
    last = history(record)[-1]
    return "" if last is None else edits(last, hashes(config))


def read(config: RunConfig) -> dict[str, bytes]:
    """Read the user's files for a launch, and warn of any that changed since their import."""
    contents, paths = _contents(config)
    for name, path in paths.items():
        if _first_read.setdefault(path, contents[name]) != contents[name]:
            log.warning(
                "%s was edited after this Python process imported it, so the old version may "
                "still be the one that runs. Restart Python to be sure of the new one.",
                path,
            )
    return contents


def keep(folder: RunFolder, contents: dict[str, bytes], step: int) -> None:
    """Record that `contents` train the run from `step` on, and warn if other code did before."""
    now, versions = code_copies.hashes(contents), folder.record.get("code") or []
    last = history(folder.record)[-1]
    versions = [version for version in versions if version["step"] < step]  # a resume undoes others
    if step and not versions:
        versions = [{"step": 0, "folder": None, "files": None}]
    if not versions or versions[-1]["files"] != now:
        place = f"code/step-{step:09d}-{code_copies.digest(contents)[:8]}" if now else None
        versions.append({"step": step, "folder": place, "files": now})
        code_copies.write_all(folder.path / str(place), contents)
    folder.note(code=versions)
    if last is not None and last != now:
        log.warning(
            "your code has changed since this run was last trained: %s. It goes on from step %s "
            "with the new code. Copies of both versions are in %s.",
            edits(last, now), f"{step:,}", folder.path / "code",
        )  # fmt: skip


def _contents(config: RunConfig) -> tuple[dict[str, bytes], dict[str, Path]]:
    roots, cells = [], {}
    for thing in _named_by(config):
        if isinstance(thing, str):
            roots += code_files.of_source(thing)
            continue
        roots += code_files.of_object(thing)
        with contextlib.suppress(TypeError, OSError):
            if not Path(inspect.getfile(thing)).is_file():  # it was typed into a notebook
                cells[f"notebook/{thing.__name__.strip('<>')}.py"] = inspect.getsource(thing)
    paths = code_files.with_imports(roots)
    contents = {name: path.read_bytes() for name, path in paths.items()}
    return contents | {name: text.encode() for name, text in cells.items()}, paths


def _named_by(config: RunConfig) -> Iterator[Any]:
    """The files and modules (as text), and the functions and classes, that a config names."""
    yield from config.imports
    data = config.to_data()
    del data["wandb"], data["dataset"]
    for _, text in trust.texts(data):
        yield from _behind(text)
    for env in filter(None, (config.env, config.eval.env)):
        source, _, env_id = env.rpartition(":")
        if source and code_files.of_source(source):
            code.load(source)  # it may register the id
        for spec in list(gymnasium.registry.values()):
            if env_id in (spec.id, spec.id.rpartition("-v")[0]):
                yield from _behind(spec.entry_point)
    for level in config.agent.levels():
        for cls in level.classes():
            yield from cls.__mro__


def _behind(thing: Any) -> Iterator[Any]:
    if code.is_in_memory(thing):
        yield from _behind(code.resolve(thing))
    elif isinstance(thing, str):
        yield from filter(None, [thing.rpartition(":")[0]])
    elif isinstance(thing, functools.partial):
        for part in filter(callable, (thing.func, *thing.args, *thing.keywords.values())):
            yield from _behind(part)
    elif thing is not None:
        is_plain = inspect.isroutine(thing) or inspect.isclass(thing)
        yield inspect.unwrap(thing) if is_plain else type(thing)
