"""A captured tree of saved state, as one safetensors file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from hrl.core.errors import InputError


def write(tree: Any, path: Path) -> None:
    """Store a captured tree in one safetensors file, whose header holds the JSON part."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        key = str(len(arrays))
        arrays[key] = np.require(array, requirements="C")
        return {"$": key}

    text = json.dumps(tree, default=set_aside)
    try:
        safetensors.numpy.save_file(arrays, path, metadata={"tree": text})
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error


def read(path: Path) -> Any:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            return json.loads(
                file.metadata()["tree"],
                object_hook=lambda node: file.get_tensor(node["$"]) if "$" in node else node,
            )
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}).") from None
