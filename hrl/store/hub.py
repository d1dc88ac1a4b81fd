"""Policies in Hugging Face repositories, named as `hf://OWNER/NAME[@REVISION][/FOLDER]`."""

import glob
import re
from pathlib import Path

from hrl.core import machine
from hrl.core.errors import InputError, describe

_ADDRESS = re.compile(r"hf:/+(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?(/(?P<folder>.*))?")
_FILES = ("policy.json", "weights.safetensors", "env.json", "code/*.py")


def is_address(name: str | Path) -> bool:
    return str(name).startswith("hf:/")  # a Path drops the second slash


def download(address: str | Path) -> Path:
    """Fetch a policy's files into Hugging Face's cache, and return their folder.

    They may lie in the folder that `address` names or, as in a run, in its `policy`.
    """
    if not (parts := _ADDRESS.fullmatch(str(address))) or ".." in str(address).split("/"):
        raise InputError(
            f"{address} should look like hf://OWNER/NAME, or hf://OWNER/NAME@REVISION."
        )
    client, folder = machine.extra("hub", "huggingface_hub", str(address)), parts["folder"] or ""
    places = [Path(folder), Path(folder, "policy")]
    patterns = [Path(glob.escape(str(x)), name).as_posix() for x in places for name in _FILES]
    try:
        root = client.snapshot_download(
            parts["repo"], revision=parts["revision"], allow_patterns=patterns
        )
    except Exception as error:  # the client raises its own errors, and those of its HTTP library
        raise InputError(
            f"cannot download {address} ({' '.join(describe(error).split()):.300}). Check the name "
            "and the network. For a private repository, log in with `hf auth login`."
        ) from None
    for path in (Path(root, x) for x in places):
        if (path / "policy.json").is_file():
            return path
    raise InputError(f"{address} holds no policy.json. Upload a run's `policy` folder there.")


def address_of(path: Path) -> str | None:
    """The repository and the commit that a folder in Hugging Face's cache came from, or None."""
    for commit in (path := path.resolve(), *path.parents):
        if commit.parent.name == "snapshots" and commit.parents[1].name.startswith("models--"):
            repo = commit.parents[1].name.removeprefix("models--").replace("--", "/")
            return "/".join([f"hf://{repo}@{commit.name}", *path.relative_to(commit).parts])
    return None
