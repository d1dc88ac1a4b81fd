"""Deciding whether the code that a stored run names may run.

It may if this user trained the run here, names the code in this call, or has called `trust`. The
first and the last are recorded outside the run, as one empty file for each pair of the run's id and
a reference to code. So a run stays trusted when it is moved, but not for code that is added to it.
The copies of code that a policy carries are trusted by their content.
"""

import contextlib
import hashlib
import json
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hrl.core import code, yaml_io
from hrl.core.errors import InputError
from hrl.store import code_copies, formats, hub, migrations
from hrl.store.folder import RunFolder, read_env

T = TypeVar("T")
_NEVER_CODE = re.compile(
    r"(wandb|copies|dataset|device|log|reset_options|task_options|observation|collect\.address"
    r"|task\.inputs|video\.scenario|eval\.(scenarios|tasks|best_by))(\..*)?"
    r"|contract\.spec(?!.*\.encoder\.model$).*"
    r"|task[._]facts\..*|agent(\.below)*\.(load|link\.sentences\..*)"
)
"""The keys whose text is never imported, even if it has a colon."""
_ARGUMENT = re.compile(r"(eval\.)?(env_kwargs\..*|wrappers\.\d+\.(?!.*type).*)")
_LOOKS_LIKE_CODE = re.compile(r"(?!\$\{env:\w+}$)(.*\.py|[^/:]+):[A-Za-z_][^:]*")
"""hrl does not import an env's arguments, but an env that wraps another may."""
_FILES = re.compile(r"imports|extends|variants")
"""Parts of keys that name whole files. The last two read configs, which could name anything."""
_BUILT_IN = re.compile(
    r"hrl\.(modules:flipped|envs\.adapters\.ogbench:(position|ball|cubes|buttons|scene))"
    r"|hrl\.envs\.adapters\.minigrid:(achieved|like_mission|nothing)"
    r"|<python>:[\w.<>#]+"
)
"""The functions that hrl's own presets and adapters name, and those passed in from Python."""


class Untrusted(InputError):
    """Opening a run would run code that this user has not agreed to run."""


def trust(path: str | Path) -> list[str]:
    """Allow the code that a run names to run, from now on. It runs nothing itself.

    Args:
        path: A run folder, a policy folder, or any folder with such folders under it. For
            `hf://OWNER/NAME`, only the repository's current commit is trusted.

    Returns:
        The files, modules and functions that are now allowed.
    """
    path, allowed = hub.download(path) if hub.is_address(path) else Path(path).expanduser(), []
    stored = sorted([*path.rglob("config.yaml"), *path.rglob("policy.json")])
    for file in (x for x in stored if x.name == "policy.json" or RunFolder(x.parent).holds_run()):
        allowed += _allow_file(RunFolder.open(file.parent, policy_only=True), file)
    if not stored:
        raise InputError(f"there is no run or policy in {path}.")
    return list(dict.fromkeys(allowed))


def allow(folder: RunFolder, data: Any) -> list[str]:
    """Record that the code which `data` names may run for this run, and return its names."""
    names = list(_references(data).values())
    for name in names:
        _record(folder, name)
    return names


def allow_copies(folder: RunFolder, copies: code_copies.Copies) -> list[str]:
    """Record that exactly these copies may run for this run, and return their names."""
    if copies:
        _record(folder, code_copies.digest(copies))
    return [f"code/{name}" for name in copies]


def sources(data: Any) -> list[str]:
    """The files and modules that `data` names."""
    names = _references(data).values()
    return list(dict.fromkeys(x if x.endswith(".py") else x.rpartition(":")[0] or x for x in names))


@contextlib.contextmanager
def importing(folder: RunFolder, named: Any = ()) -> Iterator[None]:
    """Import nothing from `folder` in the block, but use its policy's copies if they are trusted.

    In a run, a copy stands in for a file that is missing. For a policy alone, it also stands in for
    one that differs. A file that is `named` in this call always takes precedence.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(code.none_from(folder.path))
        copies = code_copies.read(folder.chosen_policy)
        if copies and _is_allowed(folder, code_copies.digest(copies)):
            with contextlib.suppress(OSError):  # with no cache, the originals must do
                place = code_copies.unpacked(copies)
                files = {x: place / name for x, name in _replaced(folder, copies, named)}
                stack.enter_context(code.with_copies(place, files))
        yield


def _replaced(
    folder: RunFolder, copies: code_copies.Copies, named: Any
) -> Iterator[tuple[str, str]]:
    """The files that copies stand in for, each with the name of its copy."""
    own = {Path(x).name for x in sources(named)}
    description = formats.open_json(folder.chosen_policy / "policy.json", "policy")
    for source, name in description.get("copies", ()):
        if name in copies and Path(source).name not in own:
            path = code.find_file(source)
            if not path.is_file() or (not folder.holds_run() and path.read_bytes() != copies[name]):
                yield source, name


def require(folder: RunFolder, data: Any, named: Any = ()) -> None:
    """Refuse `data`, which was read from `folder`, if it names code that may not run.

    `named` is what the user gave in this call, such as overrides. Code in it may always run.
    """
    if blocked := _untrusted(folder, data, named):
        raise _refusal(folder, blocked)


def usable_imports(folder: RunFolder, data: dict[str, Any], named: Any = ()) -> list[str]:
    """Like `require`, but leave out untrusted `imports`, which may not be needed."""
    blocked = _untrusted(folder, data, named)
    if any(key.partition(".")[0] != "imports" for key in blocked):
        raise _refusal(folder, blocked)
    return [x for _, x in texts(data.get("imports")) if x not in blocked.values()]


def build(folder: RunFolder, data: dict[str, Any], named: Any, attempt: Callable[[], T]) -> T:
    """Call `attempt`, which builds what `data` describes, importing only as much as it needs."""
    imports = usable_imports(folder, data, named)
    try:
        with importing(folder, named):
            return code.importing_if_needed(imports, attempt)
    except InputError as error:
        if blocked := _untrusted(folder, data, named):
            raise _refusal(folder, blocked, f"\nWithout it: {error}") from None
        copies = code_copies.read(folder.chosen_policy) if isinstance(error, code.Missing) else {}
        if copies and not _is_allowed(folder, code_copies.digest(copies)):
            raise _refusal(folder, {}, f"\nWithout it: {error}") from None
        raise


def read_config(path: Path, overrides: Sequence[tuple[str, Any]] = ()) -> dict[str, Any]:
    """Read a config file. If it is a run's `config.yaml`, migrate it and `require` trust in it."""
    if path.name != "config.yaml" or not RunFolder(path.parent).holds_run():
        return yaml_io.read_file(path)
    data = (folder := RunFolder.open(path.parent)).config()
    for key in _untrusted(folder, data, dict(overrides)):
        top = key.partition(".")[0]
        if top in ("env", "imports", "wrappers") and top in dict(overrides):
            data.pop(top, None)  # the user's own takes its place
    require(folder, data, dict(overrides))
    return data


def _untrusted(folder: RunFolder, data: Any, named: Any) -> dict[str, str]:
    """The references in `data` that may not run, by dotted key."""
    given = set(_references(named).values())
    given |= {_source(name) for name in given if ".py" in name}
    found = {
        key: name
        for key, name in _references(data).items()
        if name not in given and _source(name) not in given and not _is_allowed(folder, name)
    }
    if found:
        for file in migrations.written_here(folder.path, folder.record):
            _allow_file(folder, file)
    return {key: name for key, name in found.items() if not _is_allowed(folder, name)}


def _refusal(folder: RunFolder, blocked: dict[str, str], more: str = "") -> Untrusted:
    listed = "".join(f"\n  {name!r} (as {key!r})" for key, name in blocked.items())
    copies = (folder.chosen_policy / "code" / x for x in code_copies.read(folder.chosen_policy))
    listed += "".join(f"\n  {str(path)!r} (a copy that comes with it)" for path in copies)
    command = shlex.join(["hrl", "trust", folder.name])
    return Untrusted(
        f"{folder.name} names code, and hrl has no record that you trained it here. Opening it "
        f"would run:{listed}\nIf you trust that code, run `{command}` once, or "
        f"call hrl.trust. Or name your own copy of it, as in imports=FILE.py.{more}"
    )


def _references(data: Any) -> dict[str, str]:
    """All text in a config or a policy's description that could be imported, by dotted key."""
    found = {}
    for key, text in texts(data):
        if _ARGUMENT.fullmatch(key):
            is_code = bool(_LOOKS_LIKE_CODE.fullmatch(text))
        else:
            is_code = bool(_FILES.search(key)) or (":" in text and not _BUILT_IN.fullmatch(text))
        if is_code and not _NEVER_CODE.fullmatch(key):
            while key in found:  # `a.b` may be both one key and two
                key += "."
            found[key] = text
    return found


def texts(data: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every value in nested data as text, with its dotted key."""
    if isinstance(data, dict | list | tuple):
        for name, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from texts(item, f"{key}.{name}" if key else str(name))
    elif data is not None:
        yield key, str(data)


def _source(reference: str) -> str:
    """The file or module of `source:name`. A dotted name can reach anything, so it has none."""
    source, _, name = reference.rpartition(":")
    source = source if name.isidentifier() and source else reference
    return str(code.find_file(source)) if source.endswith(".py") else source


def _allow_file(folder: RunFolder, file: Path) -> list[str]:
    if file.name == "config.yaml":
        return allow(folder, folder.config())
    names = allow(folder, formats.open_json(file, "policy")) + allow(folder, read_env(file.parent))
    return names + allow_copies(folder, code_copies.read(file.parent))


def _record(folder: RunFolder, reference: str) -> None:
    for ledger in _ledgers():
        with contextlib.suppress(OSError):
            ledger.mkdir(0o700, parents=True, exist_ok=True)
            (ledger / _entry(folder, reference)).touch()
            return


def _is_allowed(folder: RunFolder, reference: str) -> bool:
    for ledger in _ledgers():
        with contextlib.suppress(OSError):
            if (ledger / _entry(folder, reference)).lstat().st_uid == os.getuid():
                return True
    return False


def _entry(folder: RunFolder, reference: str) -> str:
    run = folder.record.get("id") or str(folder.path.resolve())
    return hashlib.sha256(json.dumps([run, reference]).encode()).hexdigest()


def _ledgers() -> list[Path]:
    """The folders of the record. The second serves a user whose home cannot be written to."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return [Path(state, "hrl/trusted"), Path(tempfile.gettempdir(), f"hrl-trusted-{os.getuid()}")]
