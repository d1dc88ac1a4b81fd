"""Goal relabelling: learning from transitions under other goals than the ones pursued."""

import functools
from collections.abc import Callable
from typing import Literal, Self

import numpy as np
import pydantic

from hrl.core.arrays import at_most, call, cast, device_of, like, move, namespace, takes_tensors
from hrl.core.config import Config as BaseConfig
from hrl.core.config import ModuleConfig
from hrl.core.errors import unknown
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.modules.links.options import BehaviourLink
from hrl.modules.links.subgoal import Subgoal
from hrl.roles import GoalSpace, Learner, Relabeler, Task

SOURCES = (
    "future", "final", "episode", "random_task", "random_achieved", "random_pursued", "current",
)  # fmt: skip
OVERSAMPLING = 8
"""With `still_share` or `rare_moves`, this many transitions are drawn for each one kept."""
MIN_STILL_WEIGHT = 0.02
"""The least weight of a still transition, so that the first few moves do not fill every sample."""


class GoalMix(BaseConfig):
    """The probability of each kind of new goal. The other transitions keep their goal."""

    future: Probability = 0.8
    """A goal achieved later in the same episode."""
    final: Probability = 0.0
    """The last goal achieved in the same episode."""
    episode: Probability = 0.0
    """A goal achieved at any time in the same episode."""
    random_task: Probability = 0.0
    """A goal that the task set, anywhere in replay."""
    random_achieved: Probability = 0.0
    """A goal achieved anywhere in replay."""
    random_pursued: Probability = 0.0
    """A goal pursued anywhere in replay."""
    current: Probability = 0.0
    """The goal that the transition itself achieved."""
    horizon: pydantic.PositiveInt | None = None
    """Future goals are at most this many decisions ahead. By default there is no limit."""
    geometric: float | None = pydantic.Field(None, ge=0, lt=1)
    """Draw future goals geometrically: each further step multiplies the chance by this."""
    past_end: Literal["redraw", "last"] = "redraw"
    """Draw a geometric goal again if it is past the episode's end, or take the last goal there."""
    offset: pydantic.PositiveInt | None = None
    """Take the future goal exactly this many decisions ahead, or at the episode's end."""

    @functools.cached_property
    def limits(self) -> list[float]:
        return np.cumsum([getattr(self, name) for name in SOURCES]).tolist()

    @pydantic.model_validator(mode="after")
    def _check_shares(self) -> Self:
        shares = {name: getattr(self, name) for name in SOURCES if getattr(self, name)}
        if sum(shares.values()) > 1 + 1e-9:
            raise ValueError(f"the shares of goals add up to more than 1: {shares}. Lower one.")
        if self.geometric is not None and self.offset is not None:
            raise ValueError("futures are either `geometric` or at an `offset`. Set one to null.")
        return self


@register("her")
class Hindsight(Relabeler):
    """Hindsight experience replay, with any mixture of goals (arXiv 1707.01495).

    Each share is the probability that a sampled transition gets that kind of goal. The rest keep
    the goal that was pursued. Unlike in the paper, goals are drawn for every sample and not stored
    as copies, and unfinished episodes are used too.
    """

    class Config(GoalMix, ModuleConfig):
        still_share: float = pydantic.Field(1.0, gt=0, le=1)
        """Undersample transitions whose achieved goal stays still, down to this share."""
        still_within: pydantic.PositiveFloat = 0.4
        """An achieved goal is still if it moves less than this share of the task's radius."""
        rare_moves: float = pydantic.Field(1.0, ge=1)
        """Oversample moves in a rare direction, such as a lift, by up to this factor."""
        sets: dict[str, GoalMix] = {}  # noqa: RUF012
        """A separate mixture, with the keys `future` to `offset`, for each goal set of the learner.
        """

    config: Config

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        self.task: Task = self.need(Task)
        self.space: GoalSpace = self.need(GoalSpace)
        if isinstance(self.task, BehaviourLink):
            raise self.refuse(
                "cannot work under an option or a skill, where the goal is that command and not a "
                "place. Use `any-skill`, or no relabelling."
            )
        learners: list[Learner] = self.find(Learner) if self.config.sets else []
        asked = {name for learner in learners for name in learner.request.goals}
        if (unused := self.config.sets.keys() - asked) and self.spec.goal.size:
            name = min(unused)
            fix = unknown("set", name, asked) if asked else "Remove `sets`."
            raise self.refuse(f"has the set {name!r}, which no learner asks for. {fix}")

    @takes_tensors
    def goals(self, rows: Array) -> Array:
        return self._mix(self.config, rows, self._future_offsets(self.config, rows))[0]

    @takes_tensors
    def goal_set(self, name: str, rows: Array) -> tuple[Array, Array]:
        mix = self.config.sets.get(name, self.config)
        return self._mix(mix, rows, self._future_offsets(mix, rows))

    @takes_tensors
    def pairs(self, draw: Callable[[int], Array], count: int) -> tuple[Array, Array]:
        if self.config.still_share == self.config.rare_moves == 1:
            return super().pairs(draw, count)
        rows = draw(OVERSAMPLING * count)
        ahead = self._future_offsets(self.config, rows)
        now, later = self.replay.read("achieved_goal", rows), self._achieved(rows, ahead)
        total = np.cumsum(self._weights(now, later))
        thresholds = (np.arange(count) + self.rng.random()) * (total[-1] / count)
        kept = like(
            self.rng.permutation(np.searchsorted(total, thresholds).clip(max=len(rows) - 1)), rows
        )
        return rows[kept], self._mix(self.config, rows[kept], ahead[kept])[0]

    def _weights(self, now: Array, later: Array) -> Array:
        """The sampling weight of each pair of achieved goals, [N]. Moving pairs average 1.

        A move's rarity is 1 + its mean square, with each axis scaled by its mean square over all
        moves.
        """
        c, points = self.config, self.space.points
        still = move(self.space.near(now, later, self.task, c.still_within), None)
        odds = c.still_share / max(1 - c.still_share, 1e-9) * (~still).sum() / max(still.sum(), 1)
        weights = np.where(still, np.clip(odds, MIN_STILL_WEIGHT, 1), 1.0)
        if c.rare_moves > 1 and not still.all():
            moves = move(cast(points(later), "float64") - points(now), None)[~still] ** 2
            mean_square = moves.mean(0)
            rarity = np.minimum(
                1 + (moves / (mean_square + 1e-6 * mean_square.max())).mean(1), c.rare_moves
            )
            weights[~still] = rarity / rarity.mean()
        return weights

    def _future_offsets(self, mix: GoalMix, rows: Array) -> Array:
        """The steps from each transition to its future goal: from 1 to the episode's end."""
        most = self.replay.steps_left(rows)
        most = at_most(most, mix.horizon) if mix.horizon else most
        if mix.geometric is not None:
            ahead = like(self.rng.geometric(1 - mix.geometric, len(rows)), rows)
            if mix.past_end == "last":
                return namespace(rows).minimum(ahead, most)
            return (ahead - 1) % most + 1  # it has no memory, so this is the same as drawing again
        return at_most(most, mix.offset) if mix.offset else self._randint(most) + 1

    def _randint(self, limits: Array) -> Array:
        """A uniform integer below each limit. The limits may be on a GPU."""
        return like(self.rng.integers(2**31, size=len(limits)), limits) * limits >> 31

    def _achieved(self, rows: Array, steps: Array | int) -> Array:
        return self.replay.read("achieved_goal", self.replay.shift(rows, steps))

    def _mix(self, mix: GoalMix, rows: Array, ahead: Array) -> tuple[Array, Array]:
        """Return a goal for each transition, and the steps until it was achieved (0 if unknown)."""
        goals, steps = self.replay.read("goal", rows), namespace(rows).zeros_like(ahead)
        kinds = np.array(mix.limits).searchsorted(self.rng.random(len(rows)), side="right")
        for kind, name in enumerate(SOURCES):
            if not getattr(mix, name) or not len(
                chosen := like(np.flatnonzero(kinds == kind), rows)
            ):
                continue
            if name in ("future", "current"):
                steps[chosen] = ahead[chosen] if name == "future" else 1
                goals[chosen] = self._achieved(rows[chosen], steps[chosen])
            else:
                goals[chosen] = self._draw(name, rows[chosen])
        return self.task.goals_from(self.replay.read("achieved_goal", rows), goals), steps

    def _draw(self, source: str, rows: Array) -> Array:
        replay = self.replay
        if source == "final":
            return self._achieved(rows, replay.steps_left(rows))
        if source == "episode":
            left = replay.steps_left(rows)
            return self._achieved(rows, left - self._randint(replay.steps_before(rows) + left))
        others = replay.draw(len(rows), self.rng, device=device_of(rows))
        if source == "random_achieved":
            return replay.achieved_by(others)
        return replay.task_goals(others) if source == "random_task" else replay.read("goal", others)


@register("nearby")
class NearbyGoals(Relabeler):
    """Gives each transition a random subgoal within reach, so every step teaches every direction.

    It is for the level under a subgoal link whose reward is `distance` or `progress`. If the goal
    space has an embedding, the subgoal is the stored goal that is nearest to the random point.
    """

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        link: Task = self.need(Task)
        if not isinstance(link, Subgoal):
            raise self.refuse("works only at a level under `link: subgoal`. Use `her` here.")
        self.link = link

    @takes_tensors
    def goals(self, rows: Array) -> Array:
        space, reach = self.link.goal_space, self.link.reach
        offsets = reach * self.rng.uniform(-1, 1, (len(rows), len(reach))).astype(np.float32)
        points = space.points(self.replay.read("achieved_goal", rows)) + like(offsets, rows)
        return call(self.link.goal_at, device_of(rows), points) if space.embeds else points


@register("any-skill")
class AnySkill(Relabeler):
    """Relabels transitions with a random option or skill, so each learns in the others' states."""

    class Config(ModuleConfig):
        share: Probability = 0.5
        """The share of transitions that are relabelled."""

    config: Config

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        link: Task = self.need(Task)
        if not isinstance(link, BehaviourLink):
            raise self.refuse("works only at a level under `link: latent` or `link: option`.")
        self.link = link

    @takes_tensors
    def goals(self, rows: Array) -> Array:
        drawn = like(self.link.actions.random(len(rows), self.rng), rows)
        other = call(self.link.command, device_of(rows), self.replay.observation(rows), drawn)
        changed = like(self.rng.random((len(rows), 1)) < self.config.share, rows)
        return namespace(rows).where(changed, other, self.replay.read("goal", rows))
