"""Finding the user's source files behind a module, class or function, without running them.

A file is the user's unless it belongs to Python, to hrl, or to an installed package. A package
that is installed in editable mode is the user's.
"""

import ast
import contextlib
import importlib.util
import inspect
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hrl.core import code

Found = tuple[str, Path]
"""A file's name within its project, such as `my_package/envs.py`, and its path."""

_NOT_THE_USERS = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])


def is_users(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"}.intersection(path.parts)
    return not installed and not any(map(path.resolve().is_relative_to, _NOT_THE_USERS))


def of_source(source: str) -> list[Found]:
    """The user's files that importing `file.py` or `package.module` runs directly."""
    if source.endswith(".py"):
        path = code.find_file(source)
        return [(Path(source).name, path)] if path.is_file() and is_users(path) else []
    return _of_module(source, None)


def _of_module(module: str, beside: Path | None) -> list[Found]:
    """Look for a module on Python's path, then in `beside`, then in the working directory."""
    parts = module.split(".")
    if not all(part.isidentifier() for part in parts):
        return []
    roots = [*filter(None, [beside]), Path.cwd()]
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(parts[0]):  # for a top-level name, it imports nothing
            places = spec.submodule_search_locations or [spec.origin or "."]
            roots = [Path(place).parent for place in places]
    return next(filter(None, (_under(root, parts) for root in roots)), [])


def of_object(thing: Any) -> list[Found]:
    """The user's file that defines a function or a class."""
    with contextlib.suppress(TypeError, OSError):
        module = getattr(thing, "__module__", None) or ""
        if (path := Path(inspect.getfile(thing))).is_file() and is_users(path):
            by_name = of_source(module) if module in sys.modules and module != "__main__" else []
            is_same = by_name and by_name[-1][1] == path.resolve()
            return by_name if is_same else [(path.name, path.resolve())]
    return []


def with_imports(files: Iterable[Found]) -> dict[str, Path]:
    """`files`, and the user's files that their import statements reach, by name."""
    found: dict[str, Path] = {}
    waiting = list(files)
    for name, path in waiting:
        if path not in found.values():
            waiting += _imported_by(name, path)
            while name in found:  # two folders hold files of the same name
                name = f"other/{name}"
            found[name] = path
    return found


def _under(root: Path, parts: list[str], prefix: str = "") -> list[Found]:
    names = []
    for depth in range(1, len(parts) + 1):
        stem = "/".join(parts[:depth])
        names += [x for x in (f"{stem}/__init__.py", f"{stem}.py") if (root / x).is_file()][:1]
    return [(prefix + x, (root / x).resolve()) for x in names if is_users(root / x)]


def _imported_by(name: str, path: Path) -> Iterator[Found]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # importing it will say so
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _of_module(alias.name, path.parent)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:  # each may be a module itself
                parts = [*(node.module.split(".") if node.module else ()), alias.name]
                if not node.level:
                    yield from _of_module(".".join(x for x in parts if x != "*"), path.parent)
                elif node.level <= len(path.parents):
                    package = "".join(f"{x}/" for x in name.split("/")[: -node.level])
                    yield from _under(path.parents[node.level - 1], parts, package)
