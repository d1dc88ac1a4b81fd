"""One level of control, and through its link all levels below it."""

from collections.abc import Iterator

import numpy as np
import torch

from hrl.agent.level import Level
from hrl.agent.trainer import Trainer, require_finite
from hrl.core.batch import Batch, Moment, Observation
from hrl.core.carry import Carry
from hrl.core.module import Module
from hrl.core.roles import Explorer, Link, Observer
from hrl.core.spaces import Array
from hrl.core.state import Stateful


class Agent(Stateful):
    """Calls a level's modules in their fixed order: `act`, the env's step, `record`, `learn`.

    What is under way in each lane is in a `Carry`: the decision that was last made and, above a
    link, the observation that it was made in, its age and the reward since.
    """

    unsaved = ("_ring_below", "_explorers", "_observers", "_decided", "_extras", "_began")

    def __init__(self, level: Level) -> None:
        self.level = level
        self.steps = 0
        """The transitions that this level has recorded."""
        self.trainer = Trainer(level)
        self.below = None if level.below is None else Agent(level.below)
        self._ring_below = None if level.below is None else level.below.replay
        self._explorers: list[Explorer] = level.listed("explore")
        self._observers: list[Observer] = [] if level.config.frozen else level.filling(Observer)
        self._decided, self._extras, self._began = (
            f"{level.path}/{group}" for group in ("decided", "extras", "began")
        )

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
        link = self.level.link
        if link is None or self.below is None:
            self._decide(observation, goal, carry, lanes, explore, rng)
            return carry.get(self._decided, lanes)["action"]

        due = ~carry.get(self._decided, lanes).get("open", np.zeros(len(lanes), bool))
        if due.any():
            self._decide(observation[due], goal[due], carry, lanes[due], explore[due], rng)
            self._open(link, observation[due], goal[due], carry, lanes[due], explore[due])
        held = carry.get(self._decided, lanes)
        carry.put(self._decided, lanes, {"age": held["age"] + 1})
        explore = explore & ~held["tested"]
        return self.below.act(link.view(observation), held["command"], carry, lanes, explore, rng)

    def advance(
        self, observation: Observation, carry: Carry, lanes: Array, over: Array | bool = False
    ) -> None:
        """End the commands that are over in `observation`, and all commands below those."""
        link = self.level.link
        if link is not None and self.below is not None:
            held = carry.get(self._decided, lanes)
            over = over | link.is_over(observation, held["command"], held["age"])
            carry.put(self._decided, lanes, {"open": ~over})
            self.below.advance(link.view(observation), carry, lanes, over)

    def record(self, step: Batch, carry: Carry, lanes: Array) -> None:
        """Take in one env step of each lane. Every decision that it ends becomes a row."""
        self.advance(step.next_observation, carry, lanes, step.cut)
        self._record(step, carry, lanes)

    def learn(self) -> None:
        """Make the updates that are due, at every level."""
        for agent in self.levels():
            agent.trainer.catch_up(agent.steps)

    def commands(self, carry: Carry, lanes: Array) -> list[Array]:
        """The command in force under each link, from the top."""
        linked = [agent for agent in self.levels() if agent.below is not None]
        return [carry.get(agent._decided, lanes)["command"] for agent in linked]

    def _decide(
        self,
        observation: Observation,
        goal: Array,
        carry: Carry,
        lanes: Array,
        explore: Array,
        rng: np.random.Generator | None,
    ) -> None:
        if explore.any() and not explore.all():
            for part in (explore, ~explore):
                self._decide(observation[part], goal[part], carry, lanes[part], explore[part], rng)
            return
        level, policy = self.level, self.level.policy
        training = bool(explore[0]) and not level.config.frozen
        inputs = level.inputs(observation, goal)
        moment = Moment(
            observation, goal, inputs, self.steps, training, policy.rng if training else rng
        )
        with torch.no_grad():
            own = carry.get(policy.path, lanes)
            decision = policy.act(moment, own)
            carry.put(policy.path, lanes, own)
            action = self._checked(policy, decision.action, len(lanes))
            for explorer in self._explorers if training else ():
                own = carry.get(explorer.path, lanes)
                action = self._checked(explorer, explorer.explore(action, moment, own), len(lanes))
                carry.put(explorer.path, lanes, own)
        carry.put(self._decided, lanes, {"action": action})
        carry.put(self._extras, lanes, decision.extras)

    def _checked(self, module: Module, action: Array, count: int) -> Array:
        actions, action = self.level.spec.actions, np.asarray(action)
        shape = (count,) if actions.discrete else (count, actions.size)
        if action.shape != shape:
            raise module.refuse(f"gave actions of shape {action.shape}, but they must be {shape}.")
        require_finite(module, "actions", action)
        if actions.discrete:
            return action.astype(np.int64)
        return action.clip(-1, 1).astype(np.float32, copy=False)

    def _open(
        self,
        link: Link,
        observation: Observation,
        goal: Array,
        carry: Carry,
        lanes: Array,
        explore: Array,
    ) -> None:
        count = len(lanes)
        tested = np.zeros(count, bool)
        if explore.any():
            tested[explore] = link.tests(int(explore.sum()))
        opened = {
            "command": link.command(observation, carry.get(self._decided, lanes)["action"]),
            "open": np.ones(count, bool),
            "tested": tested,
            "age": np.zeros(count, np.int64),
            "reward": np.zeros(count, np.float32),
            "goal": goal,
        }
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
        self.steps += len(lanes)
        if self.level.replay is not None:
            self.level.replay.add(rows, lanes)
        for observer in self._observers:
            observer.observe(rows)


def _seen_from_below(link: Link, step: Batch, command: Array) -> Batch:
    """An env step as the level below lives it. Only a failure is the end of every task."""
    lower = step.replace(
        observation=link.view(step.observation),
        next_observation=link.view(step.next_observation),
        goal=command,
        next_goal=command,
        goal_free_reward=np.zeros_like(step.goal_free_reward),
        info={},
    )
    lower.reward = link.reward(lower).astype(np.float32)
    lower.terminated = step.failed | link.ends(lower)
    return lower
