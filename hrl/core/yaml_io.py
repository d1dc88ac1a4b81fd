"""Reading and writing YAML 1.2, and so JSON.

A few unquoted values, such as `no` and `10k`, mean one thing in YAML 1.2 and another to the person
who wrote them. The reader marks them as `Ambiguous`, and the key that receives one decides what it
means. The writer quotes such text, so a file that hrl wrote has only one reading.
"""

import codecs
import copy
import functools
import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.representer import SafeRepresenter

from hrl.core.errors import InputError, warn_once

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 40

WORDS: dict[str, bool | None] = {"None": None} | {
    spelling: word in ("yes", "on")
    for word in ("yes", "no", "on", "off")
    for spelling in (word, word.title(), word.upper())
}
"""Words that are text in YAML 1.2, with their meaning in YAML 1.1 or in Python."""
NUMBER_LIKE = re.compile(
    r"[-+]?(inf|\.\d+[eE][-+]?\d+|\d+(\.\d+)?[kKM%]|\d+/\d+|\d+(,\d+)+|\d+([. ]\d{3})+)|\(.*,.*\)"
)
"""Text in YAML that people write for numbers: `inf`, `10k`, `1/3`, `0,5`, `(64, 64)`."""
GROUPED = re.compile(r"[1-9]\d{0,2}\.000")
"""A number such as `100.000`, whose point may be meant to separate thousands."""
_NULL, _STR = "tag:yaml.org,2002:null", "tag:yaml.org,2002:str"


class Ambiguous(str):
    """An unquoted value that is one of `WORDS`, or matches `NUMBER_LIKE` or `GROUPED`."""


def read_file(path: Path, stored: bool = False) -> dict[str, Any]:
    """Read the mapping in a config file.

    Args:
        path: A YAML or JSON file.
        stored: Whether hrl wrote the file, in which case ambiguous values are plain text.
    """
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, which is too large for a config.")
    data = _read_cached(raw, str(path))
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold keys and values, such as 'env: FetchReach-v4'.")
    return _expand_aliases(data, str(path), as_text=True) if stored else copy.deepcopy(data)


@functools.lru_cache(maxsize=64)
def _read_cached(raw: bytes, origin: str) -> Any:
    """Parse a file through a cache, since a sweep reads the same files for each of its runs."""
    return read_text(decode(raw), origin)


def read_text(text: str, origin: str) -> Any:
    """Parse one YAML value. Errors name `origin`, which says where the text came from.

    A key with no value, as when its children are commented out, is left out with a warning.
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.constructor.text, yaml.constructor.origin = text, origin
    try:
        return _expand_aliases(yaml.load(text), origin)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = str(error.problem)
        if "'\\t'" in problem:
            problem = "found a tab; indent with spaces"
        elif "'`'" in problem:
            problem = "found a backtick; remove the Markdown fence around the config"
        elif "${env:" in text and "but got '{'" in problem:
            problem = "inside brackets or braces, put ${env:NAME} in quotes"
        raise InputError(f"{origin}{line}: {problem}.") from None
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{origin} is not YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply.") from None


def to_text(data: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = None
    yaml.width = 100
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(data, text)
    return text.getvalue()


def decode(raw: bytes) -> str:
    """Decode a text file as editors save it: in UTF-8, UTF-16 or Windows-1252."""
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


def _is_ambiguous(text: str) -> bool:
    return text in WORDS or bool(NUMBER_LIKE.fullmatch(text))


def _is_blank(node: Any) -> bool:
    """Return whether a node is empty, or holds only the dashes of items that are commented out."""
    if node.id == "sequence":
        return bool(node.value) and all(x.tag == _NULL and not x.value for x in node.value)
    return node.tag == _NULL and not node.value


class _Constructor(SafeConstructor):
    """Marks ambiguous values, and catches typing mistakes that YAML would accept."""

    text: str
    origin: str
    lists_of_names: tuple[Any, ...] = ()
    """The nodes of a sweep's `variants` and a suite's `tasks`, where a key needs no value."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        is_grouped = isinstance(value, float) and GROUPED.fullmatch(node.value)
        if is_grouped or (isinstance(value, str) and node.style is None and _is_ambiguous(value)):
            return Ambiguous(node.value)
        written = self.text[max(node.start_mark.index - 2, 0) : node.end_mark.index]
        if isinstance(value, int) and re.fullmatch(r"\d,0\d\d", written):
            problem = f"the comma before {node.value} starts a new number; remove it"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark)
        return value

    def flatten_mapping(self, node: Any) -> None:
        """Drop the keys that have no value. The library calls this before it builds a mapping."""
        kept = []
        for key, value in node.value:
            if key.value in ("variants", "tasks"):
                self.lists_of_names += (value,)
            if not _is_blank(value) or node in self.lists_of_names:
                kept.append((key, value))
            elif re.compile(r"\s*:").match(self.text, key.end_mark.index):
                warn_once(
                    f"{self.origin}, line {key.start_mark.line + 1}: `{key.value}:` has no value, "
                    f"so it changes nothing. To turn it off, write `{key.value}: null`."
                )
            else:
                problem = (
                    f"found {key.value!r:.40} where `key: value` should be; put a space after "
                    "each colon, and no comma in a number"
                )
                raise ConstructorError(problem=problem, problem_mark=key.start_mark)
        node.value = kept
        super().flatten_mapping(node)


class _Representer(SafeRepresenter):
    def represent_data(self, data: Any) -> Any:
        if isinstance(data, str) and _is_ambiguous(data):
            quote = None if isinstance(data, Ambiguous) else "'"
            return self.represent_scalar(_STR, str(data), quote)
        return super().represent_data(data)


def _expand_aliases(data: Any, origin: str, as_text: bool = False) -> Any:
    """Copy `data` so that no two places share a value, and an override changes only one."""
    count = 0

    def expand(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise InputError(f"{origin} is nested too deeply or holds too many values.")
        if isinstance(value, dict):
            return {
                str(key) if isinstance(key, Ambiguous) else key: expand(item, depth + 1)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [expand(item, depth + 1) for item in value]
        if isinstance(value, Ambiguous) and as_text:
            return str(value)
        return value if isinstance(value, str | int | float | None) else str(value)

    return expand(data, 0)
