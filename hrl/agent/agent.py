"""One level of control, and through its link all levels below it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hrl.agent.actor import Actor
from hrl.agent.goal_state import GoalState
from hrl.agent.level import Level
from hrl.agent.loader import require_finite
from hrl.agent.recording import Recorder
from hrl.agent.trainer import Trainer
from hrl.core.arrays import call
from hrl.core.batch import Batch, Observation
from hrl.core.carry import Carry
from hrl.core.module import Module
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.learn.modes import networks_of
from hrl.roles import Learner, Prioritizer, Stage


class Agent(Stateful):
    """Calls a level's modules in their fixed order: `act`, the env's step, `advance`, `learn`.

    A lane is one stream of episodes: an env, or one member of a team in an env. The acting state of
    all lanes is in a `Carry`. The arguments of `act` and `advance` have a row for every lane, and
    the mask `lanes` marks those that take part. `recorder` stores the steps, a block at a time.
    """

    def __init__(self, level: Level) -> None:
        self.level = level
        self.steps = 0
        """The number of transitions that this level has made in training."""
        self.clock = 0
        """The step of its explorers' schedules. Unlike `steps`, a loaded level inherits it."""
        self.trainer = Trainer(level)
        self.below = None if level.below is None else Agent(level.below)
        self.actor = Actor(level, lambda: self.clock)
        lower = None if self.below is None else self.below.recorder
        self.recorder: Recorder = Recorder(level, self.actor, lower, lambda: self.paused)
        self.paused = False
        """Whether this level is paused, and so stores and learns nothing."""
        selector = level.get("goals")
        self._goal_state = None if selector is None else GoalState(selector, level.task)

    def levels(self) -> Iterator["Agent"]:
        yield self
        if self.below is not None:
            yield from self.below.levels()

    def modules(self) -> list[Module]:
        return [module for agent in self.levels() for module in agent.level.modules.values()]

    def is_built_in(self) -> bool:
        """Return whether all modules and networks are hrl's own, and run no code of a user's."""
        parts: list[object] = [*(modules := self.modules())]
        parts += [x for module in modules for net in networks_of(module) for x in net.modules()]
        return all(type(x).__module__.startswith(("hrl.", "torch.")) for x in parts)

    def act(
        self,
        observation: Observation,
        goal: Array,
        carry: Carry,
        lanes: Any,
        explore: Array | bool = False,
        rng: np.random.Generator | None = None,
        age: Array | None = None,
    ) -> Array:
        """Return the env actions, [N, ...]. They lie in the carry, and change at the next step.

        Lanes that `explore` use the explorers and the modules' own random streams. The others take
        their best action, or sample one from `rng` if it is given. Under a link, `age` is the
        number of steps since the command from above was given.
        """
        actor, link, groups = self.actor, self.level.link, carry.groups
        if self._goal_state is not None and explore is True:
            carry.put(actor.extras, lanes, {"task_goal": goal})
            goal = self._goal_state.goal(observation, goal, carry, lanes)
        due = lanes & ~groups[actor.decided]["open"] if link and actor.decided in groups else lanes
        if explore is not False:
            actor.explore(observation, goal, age, carry, due if explore is True else due & explore)
        if explore is not True:
            calm = due if explore is False else due & ~explore
            actor.exploit(observation, goal, age, carry, calm, rng)
        held = carry.groups[actor.decided]
        if carry.programs:  # compiled code cannot raise
            require_finite(self.level.policy, "actions", held["action"])
        if link is None or self.below is None:
            carry.steps += 1
            return held["action"]
        seen = call(link.view, carry.device, observation, goal)
        explore = actor.commands.explores(carry, explore)
        action = self.below.act(seen, held["command"], carry, lanes, explore, rng, held["age"])
        held["age"] += lanes
        return action

    def advance(
        self, observation: Observation, goal: Array, carry: Carry, lanes: Any, cut: Any
    ) -> None:
        """End the commands that are over in `observation` or are `cut`, and all below those."""
        link = self.level.link
        if link is not None and self.below is not None:
            if self._goal_state is not None:
                goal = self._goal_state.pursued(goal, carry)
            self.actor.end(observation, goal, cut, carry, lanes)
            if self.below.below is not None:
                held = carry.groups[self.actor.decided]
                seen = call(link.view, carry.device, observation, goal)
                self.below.advance(seen, held["command"], carry, lanes, ~held["open"])

    def count(self, carry: Carry, lanes: Array) -> None:
        """Count the transitions that a step of training has ended, at every level."""
        if self.below is not None:
            self.below.count(carry, lanes)
            lanes = lanes & ~carry.groups[self.actor.decided]["open"]
        if not self.paused:
            self.steps += (made := int(np.count_nonzero(lanes)))
            self.clock += made

    def rescored(self, steps: Batch, carry: Carry, lanes: Array) -> Batch:
        """Return the latest steps of `lanes`, scored for the goals that the agent chose, if any."""
        return steps if self._goal_state is None else self._goal_state.rescored(steps, carry, lanes)

    def needs_rows(self) -> bool:
        """Return whether some level must have its latest transitions stored now."""
        return self.trainer.needs_rows(self.steps) or bool(self.below and self.below.needs_rows())

    def add_episodes(self, steps: Batch) -> None:
        """Store whole episodes of a dataset at every level. Links infer the commands."""
        if self._goal_state is not None:
            steps = steps.replace(extras={**steps.extras, "task_goal": steps.goal})
        self.recorder.add_episodes(steps)

    def finish_dataset(self) -> None:
        """Tell the observers of every level that the last of the dataset has been added."""
        for observer in (x for agent in self.levels() for x in agent.recorder.observers):
            observer.dataset_stored()

    def learn_offline(self, steps: int = 1) -> None:
        """Make `steps` updates of every learner at every level, on the dataset alone."""
        levels = [*self.levels()]
        learners = [path for agent in levels for path in agent.trainer.updates]
        in_turns = len(learners) != 1 or learners[0].endswith("goal_space")
        for count in [1] * steps if in_turns else [steps]:
            for agent in levels:
                agent.trainer.update_offline(count)
                agent._announce_space(before=-1)
                agent.clock += count
        for agent in levels:
            agent.trainer.read_scalars()

    def learn(self, rollouts: bool = True, samples: bool = True, coming: int = 0) -> None:
        """Make the updates that are due at every level, on `rollouts` and on `samples` of replay.

        The lowest level also makes those for the `coming` env steps, which are still under way.
        """
        before, own = self._space_updates(), 0 if self.below or self.paused else coming
        self.trainer.catch_up(self.steps + own, rollouts, samples)
        self._announce_space(before)
        if self.below is not None:
            self.below.learn(rollouts, samples, coming)

    def report_updates(self) -> dict[str, str]:
        """Log and return, by each learner's path, whether its updates are compiled, or why not."""
        updaters = [x for agent in self.levels() for x in agent.trainer.updaters.items()]
        return {learner.path: updater.report() for learner, updater in updaters}

    def set_paused(self, paused: bool) -> None:
        """Stop or start storing rows at this level, and with that its updates."""
        if paused and not self.paused and (replay := self.level.replay) is not None:
            replay.end_episodes(np.arange(len(replay.head)))
        self.paused = paused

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
        self._announce_space(before=-1)

    def pin(self, carry: Carry, lanes: Any, action: Array) -> None:
        """Have the top level take these actions in these episodes. Pin every lane, or none."""
        carry.put(self.actor.pinned, lanes, {"action": action})

    def commands(self, carry: Carry, lanes: Array) -> list[Array]:
        """Return the command in force under each link, starting with the top link."""
        linked = [agent for agent in self.levels() if agent.below is not None]
        return [carry.groups[agent.actor.decided]["command"][lanes] for agent in linked]

    def _space_updates(self) -> int:
        return self.trainer.updates.get(f"{self.level.path}.goal_space", -1)

    def _announce_space(self, before: int) -> None:
        """If the goal space has learned, let the modules that depend on it know."""
        if self._space_updates() != before:
            self.level.get("goal_space").changed()
