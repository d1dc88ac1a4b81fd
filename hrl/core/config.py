"""The base classes of configs, and their validation. The string under a field documents it."""

import logging
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, TypeVar, get_args

import pydantic

from hrl.core import code, yaml_io
from hrl.core.errors import InputError, unknown


def name_code(value: Any) -> Any:
    return code.reference(value) if callable(value) else value


def _as_keys(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, str) else value


Code = Annotated[str, pydantic.BeforeValidator(name_code)]
Keys = Annotated[tuple[str, ...], pydantic.BeforeValidator(_as_keys)]


class Config(pydantic.BaseModel):
    """The base of every config. It is immutable, and refuses unknown keys."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            for key, value in data.items():
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
                _check_number(key, value, cls.model_fields[key].annotation)
        return data


class ModuleConfig(Config):
    """The base of a module's config. In YAML it is a mapping whose `type` names the module."""

    type_name: ClassVar[str] = ""

    @pydantic.model_serializer(mode="wrap")
    def _with_type(self, serialize: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {"type": self.type_name, **serialize(self)}


class OptionalConfig(ModuleConfig):
    """The config of a module that may be left out, so that a preset can name it for any env."""

    optional: bool = False
    """If the module cannot work with this env or agent, leave it out instead of stopping."""


def leave_out(config: ModuleConfig, path: str, refusal: InputError) -> None:
    """Warn that an optional module is left out, or raise `refusal` if it is not optional."""
    if not (isinstance(config, OptionalConfig) and config.optional):
        raise refusal
    logging.getLogger("hrl").warning(
        "%s (%s) cannot work here, and is left out: %s", path, config.type_name, refusal
    )


C = TypeVar("C", bound=Config)


def parse(model: type[C], data: Any) -> C:
    """Validate `data` as `model`. The first error is raised as an `InputError`, with its key."""
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        path = ".".join(str(part) for part in fault["loc"] if _is_key(part))
        if fault["type"] == "value_error":
            problem = str(fault["ctx"]["error"])
        elif fault["type"] == "missing":
            problem = "this key is required."
        elif fault["type"] in ("model_type", "dict_type"):
            problem = f"this should be a mapping of keys to values, but is {fault['input']!r:.80}."
        elif fault["type"] == "string_type" and isinstance(fault["input"], int | float):
            problem = f"this should be text, but is the number {fault['input']}. Put it in quotes."
        else:
            problem = f"{fault['msg'].lower()}, but is {fault['input']!r:.80}."
        raise InputError(f"{path}: {problem}" if path else problem) from None


def levels(data: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each level of the agent in a config's plain data, with its dotted key, from the top."""
    path, level = "agent", data.get("agent")
    while isinstance(level, dict):
        yield path, level
        path, level = f"{path}.below", level.get("below")


def _check_number(key: str, value: Any, annotation: Any) -> None:
    """Refuse what pydantic would turn into a number that the user did not mean."""
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, list | tuple):
            _check_number(key, item, annotation)
        elif isinstance(item, bool):
            if (kinds := _types_in(annotation)) & {int, float} and not kinds & {bool, Any}:
                raise ValueError(f"{key} must be a number, not {str(item).lower()}.")
        elif isinstance(item, str) and yaml_io.GROUPED.fullmatch(item):
            kinds = _types_in(annotation)
            if Any in kinds or kinds & {int, float, str} == {int}:
                raise ValueError(f"{key}: {two_readings(float(item))}")


def two_readings(number: float) -> str:
    """Return the message for a count that is written like `100.000`."""
    return f"{number:.3f} could mean {number:.0f} or {number * 1000:.0f}. Write one of those."


def _types_in(annotation: Any) -> set[Any]:
    """Return the classes in an annotation, such as {int, NoneType} for `tuple[int, ...] | None`."""
    if parts := get_args(annotation):
        return set().union(*map(_types_in, parts))
    return {annotation} if isinstance(annotation, type) else set()


def _is_key(part: str | int) -> bool:
    """Whether a part of pydantic's error location is a config key, and not a union's member."""
    members = ("int", "float", "str", "bool", "constrained-float", "constrained-int")
    return isinstance(part, int) or (part not in members and "[" not in part)
