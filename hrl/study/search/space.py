"""What a search may try for each key: a range of numbers, or some choices."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic

from hrl.config.merging import as_data
from hrl.config.resolve import read_value
from hrl.core.config import name_code
from hrl.core.errors import InputError
from hrl.study.plan import format_value, split_values

SpaceSpec = Mapping[str, Any] | Iterable[str]
Point = dict[str, Any]
"""A value for each searched key."""
NOT_SEARCHABLE = ("steps", "env", "eval", "video", "checkpoint", "log", "wandb", "paper")
"""Keys that all trials must share to be compared, or that do not affect learning."""
_NUMBER = r"\s*[-+]?\.?\d[\d_.]*(?:[eE][-+]?\d+)?\s*"
_FORMS = "KEY=LOW:HIGH, KEY=LOW:HIGH:log or KEY=A,B, such as agent.learner.lr=1e-4:1e-2:log"


class Range(pydantic.BaseModel, frozen=True):
    """The numbers from `low` to `high`, both included. They are whole if both ends are `int`."""

    low: int | float
    high: int | float
    log: bool

    def __str__(self) -> str:
        kind = "whole numbers" if self.is_whole else "numbers"
        return f"{kind} from {self.low} to {self.high}" + ", on a log scale" * self.log

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.is_whole else math.inf

    @property
    def extremes(self) -> list[Any]:
        return [self.low, self.high]

    @property
    def middle(self) -> Any:
        low, high = self.low, self.high
        return self.value(math.sqrt(low) * math.sqrt(high) if self.log else (low + high) / 2)

    def value(self, drawn: float) -> int | float:
        """Round a drawn number to about a thousandth of the range."""
        if self.is_whole:
            return round(drawn)
        scale = min(self.high - self.low, drawn if self.log else math.inf)
        return min(max(round(drawn, 3 - math.floor(math.log10(scale))), self.low), self.high)

    def of_type(self, kind: type[int] | type[float]) -> "Range":
        return Range(low=kind(self.low), high=kind(self.high), log=self.log)


class Choices(pydantic.BaseModel, frozen=True):
    choices: list[Any]

    def __str__(self) -> str:
        return f"one of {', '.join(self.labels)}"

    @property
    def labels(self) -> list[str]:
        """Each choice as JSON, which tells `1` from `true` and from `"1"`."""
        return [label(choice) for choice in self.choices]

    @property
    def size(self) -> float:
        return len(self.choices)

    @property
    def extremes(self) -> list[Any]:
        return self.choices

    @property
    def middle(self) -> Any:
        return self.choices[0]

    def value(self, drawn: str) -> Any:
        return self.choices[self.labels.index(drawn)]


Space = dict[str, Range | Choices]


def label(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, allow_nan=False)


def is_range(text: str) -> bool:
    return re.fullmatch(rf"{_NUMBER}:{_NUMBER}(:.*)?", text) is not None


def read(spec: SpaceSpec) -> Space:
    """Read `KEY=...` strings, or a mapping to such text, to (low, high) tuples or to lists."""
    if isinstance(spec, Mapping):
        pairs = [(str(key), value) for key, value in spec.items()]
    else:
        texts = [spec] if isinstance(spec, str) else spec
        pairs = [(key.strip(), x) for key, _, x in (str(text).partition("=") for text in texts)]
    space: Space = {}
    # A module is chosen before its settings are, or it would silently drop those it does not know.
    for key, value in sorted(pairs, key=lambda pair: pair[0].removesuffix(".type")):
        if not key:
            raise InputError(f"--search: write {_FORMS}.")
        if key in space:
            raise InputError(f"--search: {key} is given twice. Drop one of the two.")
        if key.partition(".")[0] in NOT_SEARCHABLE:
            raise InputError(
                f"--search: {key} must be the same in all trials. Fix it with {key}=VALUE, or "
                "compare its values in a sweep with --grid."
            )
        try:
            space[key] = _dimension(key, value)
        except InputError as error:
            raise InputError(f"--search {key}: {error}") from None
    return space


def _dimension(key: str, value: Any) -> Range | Choices:
    if isinstance(value, tuple):
        return _range(key, [str(part) for part in value])
    if isinstance(value, str):
        parts = split_values(value)
        if len(parts) == 1 and ":" in value:
            return _range(key, value.split(":"))
        if all(parts) and not any(map(is_range, parts)):
            value = [read_value(key, part) for part in parts]
    if not isinstance(value, list) or len(value) < 2:
        raise InputError(
            f"{format_value(value)!r} is not a range or a list of choices. Write {_FORMS}."
        )
    found = Choices(choices=[as_data(name_code(choice)) for choice in value])
    try:
        labels = found.labels
    except (TypeError, ValueError):
        raise InputError("choices must be finite numbers, text, lists or mappings.") from None
    if len(set(labels)) < len(labels):
        raise InputError("a choice comes up twice. Drop the repeated value.")
    return found


def _range(key: str, parts: list[str]) -> Range:
    ends: list[Any] = [_as_number(read_value(key, x.strip())) for x in parts[:2]]
    if len(ends) < 2 or None in ends or [x.strip() for x in parts[2:]] not in ([], ["log"]):
        raise InputError(f"{':'.join(parts)!r} is not a range of finite numbers. Write {_FORMS}.")
    (low, high), log = ends, len(parts) == 3
    if low >= high:
        raise InputError(f"the range must go up, and {low} is not below {high}.")
    if log and low <= 0:
        raise InputError(f"a log scale cannot reach {low}. Start above 0, or drop `:log`.")
    found = Range(low=low, high=high, log=log)
    return found if found.is_whole else found.of_type(float)


def _as_number(value: Any) -> int | float | None:
    """Convert `value` to a number. Return None if it is not one, or is too large to add."""
    try:
        number = value if type(value) is int else float(str(value))
    except ValueError:
        return None
    return number if abs(number) < 1e300 else None
