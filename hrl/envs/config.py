"""How an env and its goals are written down."""

from collections.abc import Mapping
from typing import Annotated, Any

import pydantic

from hrl.core import code
from hrl.core.config import Config


def _name_code(value: Any) -> Any:
    return code.reference(value) if callable(value) else value


def _read_wrapper(value: Any) -> Any:
    value = dict(value) if isinstance(value, Mapping) else {"type": value}
    if not isinstance(kind := _name_code(value.get("type")), str):
        raise ValueError("a wrapper needs a `type`: a name in gymnasium.wrappers, or file.py:Name.")
    return {**value, "type": kind}


def _as_keys(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


Code = Annotated[str, pydantic.BeforeValidator(_name_code)]
Wrapper = Annotated[dict[str, Any], pydantic.BeforeValidator(_read_wrapper)]
GoalSource = Annotated[
    tuple[float, ...] | tuple[str, ...] | str, pydantic.BeforeValidator(_name_code)
]


class TaskConfig(Config):
    """What counts as the observation, the goal and the reward. Goal envs need none of it."""

    inputs: Annotated[tuple[str, ...], pydantic.BeforeValidator(_as_keys)] | None = None
    """The observation's keys that feed the networks. By default, all but the goal's."""
    achieved_goal: GoalSource | None = None
    """A key, a list of keys, `info.KEY`, or a function of the observation."""
    desired_goal: GoalSource | None = None
    """The same, or a fixed list of numbers."""
    radius: pydantic.PositiveFloat | None = None
    """Pay 0 within this distance of the goal and -1 elsewhere, in place of the env's reward."""
    reward: Code | None = None
    """A function of an `hrl.Step`, in place of the env's reward."""
    failure: Code | None = None
    """A function of an `hrl.Step`. Where it is true, a training episode ends as failed."""
    ends_at_goal: bool | None = None
    """Whether reaching a goal ends the task. By default, found out from the env."""
