"""Settings that change in the course of training."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic

from hrl.core.config import Config
from hrl.core.limits import MAX_RATE, Rate


class Schedule(Config):
    """A value that moves from `start` to `end`.

    Steps count the decisions of the module's level. For a learning rate or a discount they count
    gradient steps, except in learners that read rollouts.
    """

    start: pydantic.NonNegativeFloat
    """The value until step `after`."""
    end: pydantic.NonNegativeFloat
    """The value from step `after + steps` on."""
    steps: pydantic.PositiveInt
    """How many steps the change takes."""
    after: pydantic.NonNegativeInt = 0
    """The step at which the change begins."""
    shape: Literal["linear", "exponential"] = "linear"
    """Whether each step changes the value by the same amount or by the same factor."""

    @pydantic.model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.shape == "exponential" and min(self.start, self.end) <= 0:
            raise ValueError("an exponential schedule needs start and end above 0.")
        return self


def value_at(setting: float | Schedule, step: int) -> float:
    """Return the value of a plain or scheduled setting after `step` decisions."""
    if not isinstance(setting, Schedule):
        return setting
    progress = min(max((step - setting.after) / setting.steps, 0.0), 1.0)
    if setting.shape == "exponential":
        return setting.start * (setting.end / setting.start) ** progress
    return setting.start + (setting.end - setting.start) * progress


def total_at(setting: float | Schedule, step: int) -> float:
    """Return the integral of `value_at` from 0 to `step`. For a rate, this is the total so far."""
    if not isinstance(setting, Schedule):
        return setting * step
    first, last = setting.start, value_at(setting, step)
    before, during = min(step, setting.after), min(max(step - setting.after, 0), setting.steps)
    mean = (first + last) / 2
    if setting.shape == "exponential" and first != last:
        mean = (last - first) / math.log(last / first)
    return first * before + mean * during + last * (step - before - during)


def _read_schedule(value: Any) -> Any:
    """Validate a mapping as a schedule, so that its errors do not say that it is no number."""
    return Schedule.model_validate(value) if isinstance(value, Mapping) else value


def _check_probability(value: float | Schedule) -> float | Schedule:
    if (max(value.start, value.end) if isinstance(value, Schedule) else value) > 1:
        raise ValueError("a probability cannot be above 1.")
    return value


def _check_discount(value: float | Schedule) -> float | Schedule:
    if isinstance(value, Schedule) and max(value.start, value.end) >= 1:
        raise ValueError("a scheduled discount must stay under 1.")
    return _check_probability(value)


def _check_rate(value: float | Schedule) -> float | Schedule:
    if isinstance(value, Schedule) and not 0 < max(value.start, value.end) <= MAX_RATE:
        raise ValueError(f"the greater of start and end must be above 0, and at most {MAX_RATE:,}.")
    return value


_READ = pydantic.BeforeValidator(_read_schedule)
Scheduled = Annotated[pydantic.NonNegativeFloat | Schedule, _READ]
LearningRate = Annotated[pydantic.PositiveFloat | Schedule, _READ]
ScheduledProbability = Annotated[Scheduled, pydantic.AfterValidator(_check_probability)]
ScheduledDiscount = Annotated[Scheduled, pydantic.AfterValidator(_check_discount)]
ScheduledRate = Annotated[Rate | Schedule, _READ, pydantic.AfterValidator(_check_rate)]
Probability = Annotated[float, pydantic.Field(ge=0, le=1)]
