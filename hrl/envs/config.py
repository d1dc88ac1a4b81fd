"""The config sections that describe an env's task, and where its copies run."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic

from hrl.core import machine
from hrl.core.config import Code, Config, Keys, name_code
from hrl.core.spaces import EncoderConfig


def _read_wrapper(value: Any) -> Any:
    value = dict(value) if isinstance(value, Mapping) else {"type": value}
    if not isinstance(kind := name_code(value.get("type")), str):
        raise ValueError("a wrapper needs a `type`: a name in gymnasium.wrappers, or file.py:Name.")
    return {**value, "type": kind}


def _read_encoders(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return {} if value is None else value
    given = {key: x for key, x in value.items() if x is not None}
    return {k: x if isinstance(x, Mapping | Config) else {"model": x} for k, x in given.items()}


Encoders = Annotated[dict[str, EncoderConfig], pydantic.BeforeValidator(_read_encoders)]
Wrapper = Annotated[dict[str, Any], pydantic.BeforeValidator(_read_wrapper)]
GoalSource = Annotated[
    tuple[float, ...] | tuple[str, ...] | str, pydantic.BeforeValidator(name_code)
]


Calls = Literal["batched", "row_by_row", "never"]


class TaskFacts(Config):
    """What probing finds out about an env. A fact that is set here is used as it is."""

    tolerance: pydantic.PositiveFloat | None = None
    """The distance within which the env's reward counts a goal as reached."""
    ends_at_goal: bool | None = None
    """Whether the env terminates at its goal. If probing cannot tell, experience decides."""
    reward_scale: float | None = None
    """The factor by which the env's `step` multiplies its `compute_reward`."""
    goal_bonus: float | None = None
    """The reward that the env's `step` adds at the goal."""
    bonus_radius: pydantic.PositiveFloat | None = None
    """The distance within which `goal_bonus` is given, if it is not the tolerance."""
    goal_scale: tuple[float, ...] | None = None
    """`compute_reward` takes `goal_scale * goal + goal_shift`, if a wrapper changes the units."""
    goal_shift: tuple[float, ...] | None = None
    """The offset in the conversion of goals to the units of `compute_reward`."""
    reward_settings: tuple[str, ...] | None = None
    """The env's attributes that `compute_reward` reads, each as `Class.attribute`."""
    info_keys: tuple[str, ...] | None = None
    """The entries of `info` that the reward function reads and that every step has."""
    reward_calls: Calls | None = None
    """How the reward function is called."""
    termination_calls: Calls | None = None
    """How the env's `compute_terminated` is called."""
    shares_simulator: bool | None = None
    """Whether all copies of the env in one process drive the same simulator."""


class TaskConfig(Config):
    """What counts as the observation, the goal and the reward. Goal envs need none of it."""

    inputs: Keys | None = None
    """The observation's keys that feed the networks. By default, all but those of the goals."""
    achieved_goal: GoalSource | None = None
    """A key, a list of keys, `info.KEY`, a function of the observation, or `.` for all of it."""
    desired_goal: GoalSource | None = None
    """Where the goal is, in any form that `achieved_goal` takes, a fixed list of numbers, or
    `text` for the observation's instruction."""
    encoders: Encoders = {}  # noqa: RUF012
    """A frozen encoder for each of these keys, or for all `images` or all `text`."""
    radius: pydantic.PositiveFloat | None = None
    """Replace the env's reward by 0 within this distance of the goal, and -1 elsewhere."""
    reward: Code | None = None
    """A function of an `hrl.Step` that replaces the env's reward."""
    failure: Code | None = None
    """A function of an `hrl.Step`. Where it is true, a training episode ends as failed."""
    success: Code | None = None
    """A key of `info`, or a function of an `hrl.Step`, that replaces the env's success flag."""
    absorbing_failures: bool = False
    """Learn a failure as an absorbing state that repeats its reward, if that is negative."""
    ends_at_goal: bool | None = None
    """Whether reaching a goal ends the task. By default, it does if the env terminates there."""
    action_mask: str | None = "auto"
    """A key, or `info.KEY`, that says which actions are allowed. `auto` looks for `action_mask`."""
    action_scale: float = pydantic.Field(default=1.0, gt=0, le=1)
    """The share of each continuous action's range, around its middle, that the agent uses."""
    action_bounds: tuple[float, float] | None = None
    """The least and the greatest action, where the env's action space has no bounds."""
    precise: bool | None = None
    """Store float64 observations and goals as float64. By default, if float32 is too coarse."""
    images: Keys | None = None
    """The keys that are images but not uint8, or `.` for all. By default, shapes decide."""
    channels_last: bool | None = None
    """Whether an image's last axis holds channels even if it is longer than 4. By default, the
    shape decides."""
    symbols: int | None = pydantic.Field(default=None, ge=0, le=256)
    """The number of category ids in uint8 grids, or 0 for pixels. By default, probing decides."""
    frames: int = pydantic.Field(default=1, ge=1, le=64)
    """How many of the latest images the networks see. An episode's first image fills any gap."""
    strict: bool = True
    """Stop if relabelled rewards or stored observations are found to be wrong. If false, warn."""
    facts: TaskFacts = TaskFacts()
    """Values that replace what probing would find."""


class CollectConfig(Config):
    """Where the training envs run."""

    backend: Literal["local", "process", "ray", "vector"] = "local"
    """Run the envs in this process, in worker processes, in Ray actors, or as a `VectorEnv`."""
    workers: pydantic.NonNegativeInt | None = None
    """The number of workers. By default one for each spare core, or each env if asynchronous. Under
    `local`, slow envs of known packages get such workers too, unless this is 0."""
    overlap: bool = True
    """Store steps and draw batches in blocks, and update while the envs step. Samples then lack
    the latest few percent of experience. With false, every step is stored before its updates."""
    wait_for: pydantic.PositiveInt | None = None
    """Go on once this many envs are ready. It gives up exact repeatability."""
    wait_seconds: pydantic.PositiveFloat | None = None
    """Go on after this long, with the envs that are ready. It gives up exact repeatability."""
    steps_ahead: pydantic.PositiveInt | None = None
    """In a `VectorEnv` of tensors: the most steps between copies to the host. By default 16."""
    hang_after: float = pydantic.Field(default=120.0, gt=0, le=1e6)
    """Seconds without an answer after which a worker is restarted."""
    restarts: pydantic.NonNegativeInt = 3
    """How often workers may be restarted before the run fails."""
    address: str | None = None
    """The Ray cluster to join. By default RAY_ADDRESS, or else a local one is started."""

    @property
    def has_workers(self) -> bool:
        return self.backend in ("process", "ray")

    @property
    def asynchronous(self) -> bool:
        return self.wait_for is not None or self.wait_seconds is not None

    def worker_count(self, envs: int) -> int:
        default = envs if self.asynchronous else max(machine.cores() - 1, 1)
        return min(self.workers or default, envs) if self.has_workers else 0

    @pydantic.model_validator(mode="after")
    def _check_backend(self) -> Self:
        if (self.asynchronous or self.workers) and not self.has_workers:
            raise ValueError("workers, wait_for and wait_seconds need the backend process or ray.")
        if self.workers == 0 and self.has_workers:
            raise ValueError(f"the backend {self.backend} needs at least one worker.")
        return self
