"""Turning env steps into the rows of each level, and storing them."""

from collections.abc import Callable

import numpy as np

from hrl.agent.actor import Actor
from hrl.agent.level import Level
from hrl.agent.loader import require_finite
from hrl.core.batch import LABEL_EXTRAS, Batch, Observation, places_in_runs
from hrl.core.carry import Carry
from hrl.core.spaces import Array
from hrl.core.state import Service
from hrl.roles import Link, Observer, Transform

TOTALS = ("reward", "below_first")
"""The entries of a command in the carry that recording keeps up to date, and acting does not."""


class Recorder(Service):
    """Stores a row at the lowest level for every env step, and above a link for every command.

    Such a row also has the extras `duration` and `tested`. If the level below has a replay, the
    command was carried out by its `below_count` rows from the position `below_first` on, in the
    same lane. HIRO's correction reads those.
    """

    def __init__(
        self, level: Level, actor: Actor, below: "Recorder | None", is_paused: Callable[[], bool]
    ) -> None:
        self._level, self._actor, self._below, self._is_paused = level, actor, below, is_paused
        self.observers: list[Observer] = [] if level.config.frozen else level.filling(Observer)
        self._transforms: list[Transform] = level.filling(Transform)

    def record(self, steps: Batch, lanes: Array, held: Carry, rows: Array, carry: Carry) -> None:
        """Store env steps, [N], which are sorted by their `lanes` and then by time.

        The `rows` of `held` have what the carry held after each of them.
        """
        actor, link, below = self._actor, self._level.link, self._below
        extras = held.get(actor.extras, rows)
        if link is None or below is None:
            action = held.groups[actor.decided]["action"].take(rows, 0)
            return self._keep(steps.replace(action=action, extras=extras), lanes)

        commands = actor.commands.read(held, rows)
        is_new, ends_lane = commands.age == 1, np.append(lanes[1:] != lanes[:-1], True)
        last = np.flatnonzero(ends_lane | ~commands.open)  # of each command's steps among these
        first = np.append(0, last[:-1] + 1)
        totals = {"reward": steps.reward[last]}
        if link.sums_rewards:
            earlier = commands.reward[first] * ~is_new[first]
            totals["reward"] = earlier + np.add.reduceat(steps.reward, first)
        if (replay := below._level.replay) is not None:
            stored = below._ends_row(held, rows)
            positions = replay.next_positions(steps.cut, lanes, stored)
            noted = commands.notes.get("below_first", positions)
            totals["below_first"] = np.where(is_new, positions, noted)[first]
        is_latest = ends_lane[last]
        carry.put(actor.decided, lanes[ends_lane], {k: x[is_latest] for k, x in totals.items()})
        if "on_record" in actor.commands.hooks:  # its blocks have one step
            link.on_record(commands := actor.commands.read(carry, lanes))
            actor.commands.write(carry, commands, "reward")
            totals["reward"] = commands.reward
        below.record(seen_from_below(link, steps, commands.command), lanes, held, rows, carry)

        if (over := ~commands.open[last]).any():
            commands.lanes, commands.reward[last], ended = lanes, totals["reward"], last[over]
            extras |= {"duration": commands.age, "tested": commands.notes["tested"]}
            whole = steps.replace(
                observation=Observation(**held.get(actor.began, rows)),
                goal=commands.goal,
                action=commands.command,
                reward=commands.reward,
                extras=extras | link.extras(commands),
            )[ended]
            if replay is not None:
                begun = totals["below_first"][over]
                whole.extras |= {"below_first": begun, "below_count": positions[ended] + 1 - begun}
            self._keep(whole, lanes[ended])

    def views(self, step: Batch, carry: Carry, lanes: Array) -> list[Batch]:
        """Return an env step as each level sees it, starting with the top level."""
        held, link = carry.get(self._actor.decided, lanes), self._level.link
        if link is None or self._below is None:
            return [step.replace(action=held["action"])]
        own = step.replace(action=held["command"], extras={**step.extras, "age": held["age"]})
        return [own, *self._below.views(seen_from_below(link, step, held["command"]), carry, lanes)]

    def add_episodes(self, steps: Batch, ends: Array | None = None) -> None:
        """Store whole episodes of a dataset. Under a link, `ends` marks where commands end."""
        link, is_top = self._level.link, ends is None
        if link is None or self._below is None:
            return self._keep(steps, None)
        command, over = self._keep_commands(link, steps, steps.cut if ends is None else ends)
        for skipped in range(1, link.cuts if is_top else 1):
            if len(rest := steps[places_in_runs(steps.cut) >= skipped]):
                self._keep_commands(link, rest, rest.cut)
        labels = {name: x for name, x in steps.extras.items() if name in LABEL_EXTRAS}
        self._below.add_episodes(seen_from_below(link, steps.replace(extras=labels), command), over)

    def _ends_row(self, held: Carry, rows: Array) -> Array:
        """Return whether this level stores a row at each of these steps."""
        if self._below is None or self._is_paused():
            return np.full(len(rows), not self._is_paused())
        return ~held.groups[self._actor.decided]["open"][rows]

    def _keep_commands(self, link: Link, steps: Batch, ends: Array) -> tuple[Array, Array]:
        """Store a row for each command that explains these steps. Returns `link.in_hindsight`."""
        command, over = link.in_hindsight(steps, ends)
        last = np.flatnonzero(over)
        first = np.append(0, last[:-1] + 1)
        whole = steps[last].replace(
            observation=steps.observation[first], goal=steps.goal[first], action=command[last]
        )
        if link.sums_rewards:
            whole.reward = np.add.reduceat(steps.reward, first)
        whole.extras |= {"duration": last + 1 - first, "tested": np.zeros(len(last), bool)}
        if (below := self._level.below) is not None and (replay := below.replay) is not None:
            stored = over | True if below.link is None else below.link.in_hindsight(steps, over)[1]
            at = replay.next_positions(steps.cut, stored=stored)
            whole.extras |= {"below_first": at[first], "below_count": at[last] + 1 - at[first]}
        whole.extras |= link.dataset_extras(steps, over)
        self._keep(whole, None)
        return command, over

    def _keep(self, rows: Batch, lanes: Array | None) -> None:
        """Transform rows, store them and pass them to observers. A dataset has no `lanes`."""
        if self._is_paused() and lanes is not None:
            return
        for transform in self._transforms:
            before, free = rows.reward, rows.goal_free_reward
            rows = transform.transform(rows[np.arange(len(rows))])
            require_finite(transform, "rewards", rows.reward)
            rows.reward = rows.reward.astype(np.float32)
            rows.goal_free_reward = free + (rows.reward - before)
        if (replay := self._level.replay) is not None:
            rows.rows = replay.extend(rows) if lanes is None else replay.add(rows, lanes)
        for observer in self.observers:
            observer.observe(rows)


def seen_from_below(link: Link, step: Batch, command: Array) -> Batch:
    """Return an env step for the level below, with the command as goal and the link's reward."""
    lower = step.replace(
        observation=link.view(step.observation, step.goal),
        next_observation=link.view(step.next_observation, step.next_goal),
        goal=command,
        next_goal=command,
        goal_free_reward=np.zeros_like(step.goal_free_reward),
        info={},
    )
    lower.reward = link.reward(lower).astype(np.float32)
    lower.terminated = step.failed | link.ends(lower)
    return lower
