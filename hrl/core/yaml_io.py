"""Reading YAML (and so JSON) as people really save it, and writing it."""

import codecs
import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from hrl.core.errors import InputError

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 40


def read_file(path: Path) -> dict[str, Any]:
    """The mapping in a config file."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large to be a config.")
    data = read_text(decode(raw), str(path))
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold keys and values, such as 'env: FetchReach-v4'.")
    return data


def read_text(text: str, origin: str) -> Any:
    """One YAML 1.2 value, in which `1e5` and `100_000` are numbers and `off` is a word."""
    try:
        return _copy_within_limits(YAML(typ="safe", pure=True).load(text), origin)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = str(error.problem)
        if "'\\t'" in problem:
            problem = "found a tab; indent with spaces"
        elif "'`'" in problem:
            problem = "found a backtick; remove the Markdown fence around the config"
        raise InputError(f"{origin}{line}: {problem}.") from None
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{origin} is not YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply.") from None


def to_text(data: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.width = 100
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(data, text)
    return text.getvalue()


def decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in raw[:2]:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\N{NO-BREAK SPACE}", " ")  # comes with text pasted from a web page


def _copy_within_limits(data: Any, origin: str) -> Any:
    """Expand aliases into copies, so that an override changes one place only."""
    count = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise InputError(f"{origin} is nested too deeply or holds too many values.")
        if isinstance(value, dict):
            return {key: copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [copy(item, depth + 1) for item in value]
        return value if isinstance(value, str | int | float | None) else str(value)

    return copy(data, 0)
