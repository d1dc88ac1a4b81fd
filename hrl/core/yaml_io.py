"""Reading YAML 1.2 (and so JSON) as people really write it, and writing it.

Some unquoted values have two readings, and only the key that receives them can choose. The reader
marks them as `Bare` or `Grouped`. The writer quotes such text, so what it wrote has one reading.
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
"""Text in YAML 1.2, and what each word means in YAML 1.1 or in Python."""
NUMBER_LIKE = re.compile(
    r"[-+]?(inf|\.\d+[eE][-+]?\d+|\d+(\.\d+)?[kKM%]|\d+/\d+|\d+(,\d+)+|\d+([. ]\d{3})+)|\(.*,.*\)"
)
"""Text in YAML that people write for numbers: `inf`, `10k`, `1/3`, `0,5`, `(64, 64)`."""
GROUPED = re.compile(r"[1-9]\d{0,2}\.000")

_NULL, _STR = "tag:yaml.org,2002:null", "tag:yaml.org,2002:str"


class Bare(str):
    """Unquoted text that is one of `WORDS`, or is `NUMBER_LIKE`."""


class Grouped(float):
    """A number such as `100.000`, whose point may have been meant to separate thousands."""


def read_file(path: Path) -> dict[str, Any]:
    """The mapping in a config file."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large to be a config.")
    data = copy.deepcopy(_read_bytes(raw, str(path)))
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold keys and values, such as 'env: FetchReach-v4'.")
    return data


@functools.lru_cache(maxsize=64)
def _read_bytes(raw: bytes, origin: str) -> Any:
    """Parsing is slow, and a sweep reads the same presets for each of its runs."""
    return read_text(decode(raw), origin)


def read_text(text: str, origin: str) -> Any:
    """One YAML 1.2 value, in which `1e5` and `100_000` are numbers and `off` is `Bare`.

    A key with no value at all, as when its children are commented out, is left out with a notice.
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.constructor.text, yaml.constructor.origin = text, origin
    try:
        data = yaml.load(text)
        return _copy_within_limits(data, origin, _has_unquoted_text(data))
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
    yaml.Representer = _Representer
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


def _is_ambiguous(text: str) -> bool:
    return text in WORDS or bool(NUMBER_LIKE.fullmatch(text))


def _is_blank(node: Any) -> bool:
    """Nothing is written there, or only the dashes of a list whose items are commented out."""
    if node.id == "sequence":
        return bool(node.value) and all(x.tag == _NULL and not x.value for x in node.value)
    return node.tag == _NULL and not node.value


def _has_unquoted_text(data: Any) -> bool:
    """Whether the first release wrote this config. It wrote every key, and `no` for text."""
    keys = "agent checkpoint device env_kwargs eval imports log reset_options task video wrappers"
    if not (isinstance(data, dict) and data.keys() >= set(keys.split())):
        return False
    is_later = "extends" in data or "transform" in str(data.get("data"))
    return isinstance(data.get("wandb"), dict) and not is_later


class _Constructor(SafeConstructor):
    text: str
    origin: str
    lists_of_names: tuple[Any, ...] = ()
    """The nodes of a sweep's `variants` and a suite's `tasks`, where a name can stand alone."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        if isinstance(value, str) and node.style is None and _is_ambiguous(value):
            return Bare(value)
        if isinstance(value, float) and GROUPED.fullmatch(node.value):
            return Grouped(value)
        written = self.text[max(node.start_mark.index - 2, 0) : node.end_mark.index]
        if isinstance(value, int) and re.fullmatch(r"\d,0\d\d", written):
            problem = f"the comma before {node.value} starts a new number; remove it"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark)
        return value

    def flatten_mapping(self, node: Any) -> None:
        """Called on each mapping before its values are built."""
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
            return self.represent_scalar(_STR, str(data), None if isinstance(data, Bare) else "'")
        return super().represent_data(float(data) if isinstance(data, Grouped) else data)


def _copy_within_limits(data: Any, origin: str, bare_is_text: bool) -> Any:
    """Expand aliases into copies, so that an override changes one place only."""
    count = 0

    def expand(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise InputError(f"{origin} is nested too deeply or holds too many values.")
        if isinstance(value, dict):
            return {
                str(key) if isinstance(key, Bare) else key: expand(item, depth + 1)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [expand(item, depth + 1) for item in value]
        if isinstance(value, Bare) and bare_is_text:
            if value in WORDS and value is not data["wandb"].get("mode"):
                warn_once(
                    f"{Path(origin).resolve()} was stored by an earlier hrl, so `{value}` in it "
                    "stays text. For a truth value, write true or false."
                )
            return str(value)
        return value if isinstance(value, str | int | float | None) else str(value)

    return expand(data, 0)
