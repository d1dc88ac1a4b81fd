"""The copies of the user's files that a policy keeps in its `code/`, so that it runs elsewhere."""

import hashlib
import json
import shutil
from pathlib import Path

import platformdirs

from hrl.store import files

Copies = dict[str, bytes]
"""The content of each Python file, by its name within its project."""


def read(policy: Path) -> Copies:
    paths = sorted(x for x in (policy / "code").rglob("*.py") if x.is_file())
    return {x.relative_to(policy / "code").as_posix(): x.read_bytes() for x in paths}


def write(policy: Path, copies: Copies) -> None:
    if read(policy) != copies:
        shutil.rmtree(policy / "code", ignore_errors=True)
        write_all(policy / "code", copies)


def hashes(copies: Copies) -> dict[str, str]:
    return {name: hashlib.sha256(copies[name]).hexdigest() for name in sorted(copies)}


def digest(copies: Copies) -> str:
    return hashlib.sha256(json.dumps(hashes(copies)).encode()).hexdigest()


def unpacked(copies: Copies) -> Path:
    """A folder in the user's cache to import trusted copies from.

    Importing them in place would also run whatever lies beside them, such as compiled files.
    """
    write_all(folder := platformdirs.user_cache_path("hrl") / "code" / digest(copies), copies)
    return folder


def write_all(folder: Path, copies: Copies) -> None:
    for name, content in copies.items():
        if not (path := folder / name).is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(path) as partial:
                partial.write_bytes(content)
