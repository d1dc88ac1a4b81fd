"""One level of control, and through its link all levels below it."""

from collections.abc import Iterator

import numpy as np
import torch

from hrl.agent.actor import Actor
from hrl.agent.goal_state import GoalState
from hrl.agent.level import Level
from hrl.agent.loader import require_finite
from hrl.agent.trainer import Trainer
from hrl.core.batch import Batch, Observation
from hrl.core.carry import Carry
from hrl.core.module import Module
from hrl.core.roles import (
    Learner,
    Link,
    Observer,
    Prioritizer,
    Stage,
    Terminator,
    Transform,
)
from hrl.core.spaces import Array
from hrl.core.state import State, Stateful


class Agent(Stateful):
    """Calls a level's modules in their fixed order: `act`, the env's step, `record`, `learn`.

    What is under way in each lane is in a `Carry`: the decision that was last made and, above a
    link, the observation that it was made in, its age and the reward since.
    """

    state_version = 2
    unsaved = (
        "_observers",
        "_transforms",
        "_decided",
        "_extras",
        "_began",
        "_pinned",
    )

    def __init__(self, level: Level) -> None:
        self.level = level
        self.steps = 0
        """The transitions that this level has recorded."""
        self.clock = 0
        """What its explorers' schedules follow. A copy of a level carries on from here."""
        self.resting = False
        """Whether it stores and learns nothing for now."""
        self.trainer = Trainer(level)
        self.below = None if level.below is None else Agent(level.below)
        self._ring_below = None if level.below is None else level.below.replay
        self._observers: list[Observer] = [] if level.config.frozen else level.filling(Observer)
        self._transforms: list[Transform] = level.filling(Transform)
        self._terminator = _terminator(level)
        selector = level.get("goals")
        self._goal_state = None if selector is None else GoalState(selector, level.task)
        self._decided, self._extras, self._began, self._pinned = (
            f"{level.path}/{group}" for group in ("decided", "extras", "began", "pinned")
        )
        self._actor = Actor(level, self._decided, self._extras)

    def migrate(self, state: State, version: int) -> State:
        state["_goal_state"] = state.pop("_pursuit", None)
        return {k: x for k, x in state.items() if k != "_goal_state" or self._goal_state is None}

    def levels(self) -> Iterator["Agent"]:
        yield self
        if self.below is not None:
            yield from self.below.levels()

    def modules(self) -> list[Module]:
        return [module for agent in self.levels() for module in agent.level.modules.values()]

    def act(
        self,
        observation: Observation,
        goal: Array,
        carry: Carry,
        lanes: Array,
        explore: Array,
        rng: np.random.Generator | None = None,
    ) -> Array:
        """The env actions for `lanes`.

        Lanes marked in `explore` use the explorers and the modules' own random streams. The others
        take their best action, or sample one from `rng` if it is given.
        """
        if self._goal_state is not None and explore.all():
            carry.put(self._extras, lanes, {"task_goal": goal})
            goal = self._goal_state.goal(observation, goal, carry, lanes)
        link = self.level.link
        if link is None or self.below is None:
            self._actor.decide(observation, goal, carry, lanes, explore, rng, self.clock)
            return carry.get(self._decided, lanes)["action"]

        due = ~carry.get(self._decided, lanes).get("open", np.zeros(len(lanes), bool))
        if due.any():
            asked = observation[due], goal[due], carry, lanes[due], explore[due], rng
            self._actor.decide(*asked, self.clock)
            self._open(link, *asked)
        held = carry.get(self._decided, lanes)
        carry.put(self._decided, lanes, {"age": held["age"] + 1})
        explore = explore & ~held["tested"]
        seen = link.view(observation, goal)
        return self.below.act(seen, held["command"], carry, lanes, explore, rng)

    def advance(
        self,
        observation: Observation,
        goal: Array,
        carry: Carry,
        lanes: Array,
        over: Array | bool = False,
    ) -> None:
        """End the commands that are over in `observation`, and all commands below those."""
        link = self.level.link
        if link is not None and self.below is not None:
            held, seen = carry.get(self._decided, lanes), link.view(observation, goal)
            over = over | link.is_over(observation, held["command"], held["age"])
            if self._terminator is not None:
                with torch.no_grad():
                    inputs = self.below.level.inputs(seen, held["command"])
                    chance = self._terminator.termination(inputs).cpu().numpy()
                survival = held["survival"] * (1 - chance)
                carry.put(self._decided, lanes, {"survival": survival})
                over = over | (survival <= held["fate"])
            carry.put(self._decided, lanes, {"open": ~over})
            self.below.advance(seen, held["command"], carry, lanes, over)

    def record(self, step: Batch, carry: Carry, lanes: Array) -> None:
        """Take in one env step of each lane. Every decision that it ends becomes a row."""
        if self._goal_state is not None:
            step = self._goal_state.rescored(step, carry, lanes)
        self.advance(step.next_observation, step.next_goal, carry, lanes, step.cut)
        self._record(step, carry, lanes)

    def absorb(self, steps: Batch, ends: Array | None = None) -> None:
        """Take in whole episodes of a dataset, at every level. Links supply their commands."""
        link, ends = self.level.link, steps.cut if ends is None else ends
        if self._goal_state is not None:
            steps = steps.replace(extras={**steps.extras, "task_goal": steps.goal})
        if link is None or self.below is None:
            self._keep(steps, None)
            return
        command, over = link.in_hindsight(steps, ends)
        last = np.flatnonzero(over)
        first = np.append(0, last[:-1] + 1)
        whole = steps[last].replace(
            observation=steps.observation[first], goal=steps.goal[first], action=command[last]
        )
        if link.sums_rewards:
            whole.reward = np.add.reduceat(steps.reward, first)
        whole.extras |= {"duration": last + 1 - first, "tested": np.zeros(len(last), bool)}
        lower = steps.replace(extras={})
        if (ring := self._ring_below) is not None:
            below = self.below.level.link
            stored = np.ones_like(over) if below is None else below.in_hindsight(lower, over)[1]
            before = np.cumsum(stored) - stored
            whole.extras["below_first"] = ring.next_positions(steps.cut[stored])[before[first]]
            whole.extras["below_count"] = before[last] + 1 - before[first]
        self._keep(whole, None)
        self.below.absorb(_seen_from_below(link, lower, command), over)

    def learn_offline(self) -> None:
        """One update of every learner, at every level."""
        for agent in self.levels():
            agent.trainer.update_once()
            agent.clock += 1

    def learn(self, only_on_policy: bool = False) -> None:
        """Make the updates that are due, at every level."""
        for agent in self.levels():
            agent.trainer.catch_up(agent.steps, only_on_policy)

    def rest(self, resting: bool) -> None:
        """Stop or start storing rows at this level, and with that its updates."""
        if resting and not self.resting and (replay := self.level.replay) is not None:
            replay.end_episodes(np.arange(len(replay.head)))
        self.resting = resting

    def restart(self) -> None:
        """Forget all that this level has learned and stored, between episodes."""
        if self.level.replay is None:
            return
        if (
            self.steps
            and (learner := self.level.get("learner"))
            and not self.trainer.updates[learner.path]
        ):
            raise learner.refuse(
                f"is restarted after {self.steps} of its decisions, before its first update. Lower "
                "its `start` or `rollout`, or make the phases longer."
            )
        for module in self.level.modules.values():
            if isinstance(module, Learner | Stage | Prioritizer):
                module.restart(int(module.rng.integers(2**63)))
        self.level.replay.clear()
        self.trainer.restart()
        self.steps = self.clock = 0

    def pin(self, carry: Carry, lanes: Array, action: Array) -> None:
        """Have the top level take these actions for the rest of these lanes' episodes."""
        carry.put(self._pinned, lanes, {"action": action, "pinned": np.ones(len(lanes), bool)})

    def views(self, step: Batch, carry: Carry, lanes: Array) -> list[Batch]:
        """An env step as each level sees it, from the top."""
        held = carry.get(self._decided, lanes)
        if self.level.link is None or self.below is None:
            return [step.replace(action=held["action"])]
        own = step.replace(action=held["command"], extras={**step.extras, "age": held["age"]})
        lower = _seen_from_below(self.level.link, step, held["command"])
        return [own, *self.below.views(lower, carry, lanes)]

    def commands(self, carry: Carry, lanes: Array) -> list[Array]:
        """The command in force under each link, from the top."""
        linked = [agent for agent in self.levels() if agent.below is not None]
        return [carry.get(agent._decided, lanes)["command"] for agent in linked]

    def _open(
        self,
        link: Link,
        observation: Observation,
        goal: Array,
        carry: Carry,
        lanes: Array,
        explore: Array,
        rng: np.random.Generator | None,
    ) -> None:
        count = len(lanes)
        tested = np.zeros(count, bool)
        tested[explore] = link.rng.random(int(explore.sum())) < link.test_rate
        action = carry.get(self._decided, lanes)["action"]
        if pins := carry.get(self._pinned, lanes):
            action[pins["pinned"]] = pins["action"][pins["pinned"]]
        opened = {
            "command": link.command(observation, action),
            "open": np.ones(count, bool),
            "tested": tested,
            "age": np.zeros(count, np.int64),
            "reward": np.zeros(count, np.float32),
            "goal": goal,
        }
        if self._terminator is not None:
            # A command ends when its chance of having lasted falls to its fate. A uniform fate
            # equals a coin at every step, and a half gives the median length.
            fate = np.full(count, 0.5) if rng is None else rng.random(count)
            fate[explore] = link.rng.random(int(explore.sum()))
            opened |= {"fate": fate, "survival": np.ones(count)}
        carry.put(self._decided, lanes, opened)
        carry.put(self._began, lanes, vars(observation))

    def _record(self, step: Batch, carry: Carry, lanes: Array) -> None:
        link = self.level.link
        held, extras = carry.get(self._decided, lanes), carry.get(self._extras, lanes)
        if link is None or self.below is None:
            self._store(step.replace(action=held["action"], extras=extras), lanes)
            return

        reward = held["reward"] + step.reward if link.sums_rewards else step.reward
        carry.put(self._decided, lanes, {"reward": reward})
        ring = self._ring_below
        if ring is not None:  # note which rows there carry the command out
            held["below_first"] = np.where(
                held["age"] == 1, ring.head[lanes], held.get("below_first", 0)
            )
            carry.put(self._decided, lanes, {"below_first": held["below_first"]})
        self.below._record(_seen_from_below(link, step, held["command"]), carry, lanes)
        if (over := ~held["open"]).any():
            extras |= {"duration": held["age"], "tested": held["tested"]}
            if ring is not None:
                first = held["below_first"]
                extras |= {"below_first": first, "below_count": ring.written[lanes] - 1 - first}
            whole = step.replace(
                observation=Observation(**carry.get(self._began, lanes)),
                goal=held["goal"],
                action=held["command"],
                reward=reward,
                extras=extras,
            )
            self._store(whole[over], lanes[over])

    def _store(self, rows: Batch, lanes: Array) -> None:
        if self.resting:
            return
        self.steps += len(lanes)
        self.clock += len(lanes)
        self._keep(rows, lanes)

    def _keep(self, rows: Batch, lanes: Array | None) -> None:
        """With no `lanes`, these are a dataset's."""
        for transform in self._transforms:
            paid, free = rows.reward, rows.goal_free_reward
            rows = transform.transform(rows[np.arange(len(rows))])
            require_finite(transform, "rewards", rows.reward)
            rows.reward = rows.reward.astype(np.float32)
            rows.goal_free_reward = free + (rows.reward - paid)
        if (replay := self.level.replay) is not None:
            rows.rows = replay.extend(rows) if lanes is None else replay.add(rows, lanes)
        for observer in self._observers:
            observer.observe(rows)


def _terminator(level: Level) -> Terminator | None:
    if level.link is None or level.below is None or not level.link.asks_terminator:
        return None
    if not (found := level.below.filling(Terminator)):
        raise level.link.refuse(
            "lets options end themselves, but the level below cannot learn that. Use "
            f"`option-critic` there, or set {level.link.path}.learned_end=false."
        )
    return found[0]


def _seen_from_below(link: Link, step: Batch, command: Array) -> Batch:
    """An env step as the level below lives it. Only a failure is the end of every task."""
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
