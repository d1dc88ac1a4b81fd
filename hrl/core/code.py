"""Finding the user's code that a config names, as `file.py:name` or `package.module:name`."""

import contextlib
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from hrl.core.errors import InputError, describe, unknown

T = TypeVar("T")
_in_memory: dict[str, Any] = {}
_forbidden: list[Path] = []
_stand_ins: list[Mapping[str, Path]] = [{}]


class Missing(InputError):
    """A file or a module that a config names cannot be found."""


def reference(function: Callable[..., Any]) -> str:
    """Return the text that stands for a Python function or class in a config."""
    name = getattr(function, "__qualname__", type(function).__qualname__)
    module = getattr(function, "__module__", None) or "__main__"
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is function and module != "__main__":
        return f"{module}:{name}"
    # A lambda, a closure or a script's own function: only this process can find it again.
    text, copy = f"<python>:{name}", 1
    while _in_memory.setdefault(text, function) is not function:
        copy += 1
        text = f"<python>:{name}#{copy}"
    return text


def is_in_memory(text: object) -> bool:
    return isinstance(text, str) and text.startswith("<python>:")


def require_importable(data: Any, by: str) -> None:
    """Refuse a config that holds a reference which only this process can follow."""
    if is_in_memory(data):
        raise InputError(
            f"{data} exists only in this Python process, so no {by} can reach it. Move it to a "
            "file and name it as 'file.py:name'."
        )
    if isinstance(data, dict | list | tuple):
        for item in data.values() if isinstance(data, dict) else data:
            require_importable(item, by)


def identity(value: Any) -> Any:
    """What stays the same of a reference when its file is moved, or its process restarted."""
    if is_in_memory(value):
        return value.partition("#")[0]
    if isinstance(value, str) and ".py:" in value:
        return Path(value).name
    return value


def resolve(text: str) -> Any:
    """Return the object that `text` names."""
    if is_in_memory(text):
        if text not in _in_memory:
            raise InputError(
                f"{text} existed only in the Python process that trained this run. Pass it again "
                "from Python, or move it to a file and name it as 'file.py:name'."
            )
        return _in_memory[text]
    source, _, name = text.rpartition(":")
    if not source or not name:
        raise InputError(f"{text!r} should look like 'file.py:name' or 'package.module:name'.")
    found: Any = load(source)
    for part in name.split("."):
        if not hasattr(found, part):
            names = [option for option in dir(found) if not option.startswith("_")]
            raise InputError(f"{source}: {unknown('name', part, names)}")
        found = getattr(found, part)
    return found


def load(source: str) -> ModuleType:
    """Import a `.py` file, or a module from `PYTHONPATH` or the working directory."""
    try:
        if source.endswith(".py"):
            return _load_file(find_file(source))
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        importlib.invalidate_caches()
        return importlib.import_module(source)
    except InputError:
        raise
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError)
        fix = " Install it, or put it on PYTHONPATH or in the working directory." if missing else ""
        if isinstance(error, ModuleNotFoundError) and error.name == source and "." not in source:
            fix += f" A file that a config names as {source}.py is found from any folder."
        kind = Missing if missing else InputError
        raise kind(f"cannot import {source}: {describe(error)}.{fix}") from error


def importing_if_needed(sources: Sequence[str], attempt: Callable[[], T]) -> T:
    """Call `attempt`. While it fails with an `InputError`, import one more source and try again.

    A source that is missing is passed over, and is blamed only if the others do not help.
    """
    waiting, missing = list(sources), list[Missing]()
    while True:
        try:
            return attempt()
        except InputError as error:
            if not waiting:
                if missing and not isinstance(error, Missing):
                    effect = str(error).partition(" Did you mean")[0]  # it is no typo
                    raise Missing(f"{' '.join(map(str, missing))} Without it: {effect}") from None
                raise
        try:
            load(waiting.pop(0))
        except Missing as error:
            missing.append(error)


def anchor(text: str, folder: Path) -> str:
    """Make the file in a reference absolute, looking first in `folder`."""
    source, colon, name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    return f"{locate(source, folder)}{colon}{name}" if source.endswith(".py") else text


def locate(name: str, folder: Path) -> str:
    """An absolute path: the one in `folder` if that exists, else in the working directory."""
    path = Path(name).expanduser()
    return str((folder / path if (folder / path).exists() else path).resolve())


@contextlib.contextmanager
def none_from(folder: Path) -> Iterator[None]:
    """Refuse to import anything under `folder`, by whatever name it is asked for."""
    guard = _ImportGuard()
    _forbidden.append(folder.resolve())
    sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), guard)
    try:
        yield
    finally:
        sys.meta_path.remove(guard)
        _forbidden.pop()


@contextlib.contextmanager
def with_copies(folder: Path, files: Mapping[str, Path]) -> Iterator[None]:
    """Use copies in place of these `files`, and import from `folder` what is nowhere else."""
    _stand_ins.append({**_stand_ins[-1], **files})
    sys.meta_path.append(finder := _LastResort(folder))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _stand_ins.pop()


class _LastResort:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        return None if path else importlib.machinery.PathFinder.find_spec(name, [str(self._folder)])


class _ImportGuard:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None and spec.origin:
            _check_allowed(Path(spec.origin))


def _check_allowed(path: Path) -> None:
    installed = (Path(sys.prefix).resolve(), Path(__file__).resolve().parents[1])
    if any(path.resolve().is_relative_to(place) for place in installed):
        return  # already running, even if the run folder is the whole project
    for folder in _forbidden:
        if path.resolve().is_relative_to(folder):
            raise InputError(
                f"{path} lies in the run folder, and loading a run never executes code stored "
                "there. If you trust it, move it out, and work from the folder that holds it."
            )


def find_file(name: str) -> Path:
    """The file at `name` or, as for a run from another machine, its namesake in this folder."""
    if name in _stand_ins[-1]:
        return _stand_ins[-1][name]
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (an unknown user is no error)
    is_moved = not os.path.isfile(path) and os.path.isfile(path.name)  # noqa: PTH113
    return Path(os.path.realpath(path.name if is_moved else path))


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise Missing(f"there is no file {path}. Put it there, or in the working directory.")
    name = path.stem
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) == str(path):
        return sys.modules[name]
    name += "_" + hashlib.sha256(bytes(path)).hexdigest()[:8]  # never shadow a real module
    if name not in sys.modules:
        _check_allowed(path)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # the file may import its neighbours
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
