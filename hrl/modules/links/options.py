"""Links whose command is an option (Sutton et al. 1999) or a latent skill."""

from typing import ClassVar, Literal

import numpy as np
import pydantic

from hrl.core.arrays import cast, hstack, takes_tensors, zeros
from hrl.core.batch import Batch, Observation, places_in_runs
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.spaces import Actions, Array, Layout, Leaf, Spec
from hrl.ops.moments import Recent
from hrl.roles import Evaluator, Link, Observer, Task
from hrl.roles.task import euclidean

SHOWN_VECTORS = 8


class BehaviourLink(Link, Observer, Evaluator):
    """The base of links whose command selects a behaviour: an option or a skill.

    The level below gets the command as its goal. It gets the same reward as this level, unless one
    of its stages replaces that. This level's achieved goal, and with `show_goal` its goal, are
    appended to the observation below.
    """

    class Config(ModuleConfig):
        period: pydantic.PositiveInt | None = 10
        """The most env steps that a command lasts. With null, it may last a whole episode."""
        upper_reward: Literal["sum", "last"] = "sum"
        """Whether this level's reward is the sum over a command, or the last step's."""
        show_goal: bool = True
        """Whether the level below sees this level's goal, and terminates when that is reached."""

    config: Config
    names_behaviour = True
    count_key: ClassVar[str] = "behaviours"
    """The config key that holds the number of behaviours."""

    def set_behaviours(self, actions: Actions) -> None:
        """Set the upper level's action space. Subclasses call it in `setup`."""
        self.actions = actions
        self.above: Task = self.need(Task)
        leaf = Leaf(shape=(), dtype="int64", classes=actions.size)
        self.goal_layout = Layout(
            leaves=(leaf if actions.discrete else Leaf(shape=(actions.size,)),)
        )
        self.length, self.usage = Recent(1), Recent(actions.size)

    @property
    def sums_rewards(self) -> bool:
        return self.config.upper_reward == "sum"

    def lower_spec(self) -> Spec:
        spec = self.spec
        leaves = spec.state.leaves + spec.goal.leaves * (1 + self.config.show_goal)
        return Spec(**{**dict(spec), "state": Layout(leaves=leaves), "goal": self.goal_layout})

    @takes_tensors
    def view(self, observation: Observation, goal: Array) -> Observation:
        parts = [observation.state, observation.achieved_goal, goal][: 2 + self.config.show_goal]
        state = hstack([x if "float" in str(x.dtype) else cast(x, "float32") for x in parts])
        return observation.replace(state=state, achieved_goal=zeros(goal, self.goal_layout.size))

    def position(self, seen: Observation) -> Array:
        """This level's achieved goal, read from an observation below. With no goals, the state."""
        state, goal = self.spec.state, self.spec.goal
        if isinstance(self.above, BehaviourLink):
            return self.above.position(seen.replace(state=seen.state[:, : state.size]))
        if goal.size:
            return goal.encode(seen.state[:, state.size : state.size + goal.size])
        return np.concatenate([state.encode(seen.state), self.spec.pixels.encode(seen.pixels)], 1)

    @takes_tensors
    def command(self, observation: Observation, action: Array) -> Array:
        if self.actions.discrete:
            return cast(action[:, None], "float32")
        return action / euclidean(action, 0)[:, None].clip(min=1e-8)

    def action(self, observation: Observation, command: Array) -> Array:
        return command[:, 0].astype(np.int64) if self.actions.discrete else command

    @takes_tensors
    def is_over(self, observation: Observation, command: Array, age: Array) -> Array:
        return age >= (self.config.period or np.inf)

    @takes_tensors
    def ends(self, batch: Batch) -> Array:
        return batch.terminated & self.config.show_goal

    def in_hindsight(self, steps: Batch, ends: Array) -> tuple[Array, Array]:
        """A step's command is its label. It ends with the labelled skill, or after `period`."""
        ends = ends | steps.extras["label_ends"]
        command = self.command(steps.observation, steps.extras["label"])
        return command, ends | ((places_in_runs(ends) + 1) % (self.config.period or np.inf) == 0)

    def repertoire(self) -> Array:
        size = self.actions.size
        if self.actions.discrete:
            return np.arange(size)
        if size != 2:
            return np.concatenate([np.eye(size), -np.eye(size)], dtype=np.float32)
        angles = np.linspace(0, 2 * np.pi, SHOWN_VECTORS, endpoint=False, dtype=np.float32)
        return np.stack([np.cos(angles), np.sin(angles)], 1)

    def observe(self, batch: Batch) -> None:
        duration = batch.extras["duration"][:, None]
        self.length.add(duration)
        if self.actions.discrete:
            self.usage.add(self.goal_layout.encode(batch.action) * duration)

    def metrics(self) -> dict[str, float]:
        return _usage_metrics(self.length.mean[0], self.usage.mean) if self.length.count else {}

    def evaluate(self, steps: Batch) -> dict[str, float]:
        """Log the use of behaviours. Choosing the same one again counts as a new command."""
        length = len(steps) / (steps.extras["age"] == 1).sum()
        return _usage_metrics(
            length, self.goal_layout.encode(steps.action).sum(0) * self.actions.discrete
        )


@register("option")
class Option(BehaviourLink):
    """The level's action selects one of several separate policies below, with one normalizer."""

    class Config(BehaviourLink.Config):
        options: int = pydantic.Field(2, ge=2, le=256)
        """The number of options."""
        learned_end: bool = False
        """Also end a command when the level below chooses to, as `option-critic` does."""

    config: Config
    separates = True
    count_key = "options"

    def setup(self) -> None:
        self.set_behaviours(Actions(size=self.config.options, discrete=True))

    @property
    def asks_terminator(self) -> bool:
        return self.config.learned_end


@register("latent")
class Latent(BehaviourLink):
    """The level's action is a skill, an index or a unit vector, for one shared policy below."""

    class Config(BehaviourLink.Config):
        skills: int = pydantic.Field(8, ge=2, le=1024)
        """The number of discrete skills, or of entries in a skill vector."""
        vector: bool = False
        """Whether a skill is a unit vector, and not an index."""
        show_goal: bool = False
        """Whether the level below sees this level's goal, and terminates when that is reached."""

    config: Config
    count_key = "skills"

    def setup(self) -> None:
        self.set_behaviours(Actions(size=self.config.skills, discrete=not self.config.vector))


def _usage_metrics(length: float, time: Array) -> dict[str, float]:
    """`in_use` is the effective number of behaviours: exp of the entropy of their time shares."""
    if not time.any():
        return {"length": float(length)}
    shares = time.astype(np.float64) / time.sum()
    in_use = np.exp(-np.sum(shares * np.log(shares.clip(min=1e-12))))
    usage = {f"usage_{index}": share for index, share in enumerate(shares.tolist())}
    return {"length": float(length), "in_use": float(in_use), **usage}
