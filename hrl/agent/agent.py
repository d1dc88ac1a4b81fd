"""One level of control, and through its link all levels below it."""

from collections.abc import Iterator

import numpy as np

from hrl.agent.actor import Actor
from hrl.agent.commands import CommandStore, hooks_of
from hrl.agent.goal_state import GoalState
from hrl.agent.level import Level
from hrl.agent.loader import require_finite
from hrl.agent.trainer import Trainer
from hrl.core.batch import LABEL_EXTRAS, Batch, Observation, places_in_runs
from hrl.core.carry import Carry
from hrl.core.module import Module
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.roles import Learner, Link, Observer, Prioritizer, Stage, Transform
from hrl.roles.link import Commands


class Agent(Stateful):
    """Calls a level's modules in their fixed order: `act`, the env's step, `record`, `learn`.

    A lane is one stream of episodes: an env, or one member of a team in an env. The acting state of
    all lanes is in a `Carry`. It holds the last decision and, above a link, the `Commands` in force
    and the observation that they were given in.
    """

    unsaved = ("_observers", "_transforms", "_hooks", "_decided", "_extras", "_began", "_pinned")

    def __init__(self, level: Level) -> None:
        self.level = level
        self.steps = 0
        """The number of transitions that this level has recorded."""
        self.clock = 0
        """The step of its explorers' schedules. Unlike `steps`, a loaded level inherits it."""
        self.paused = False
        """Whether this level is paused, and so stores and learns nothing."""
        self.trainer = Trainer(level)
        self.below = None if level.below is None else Agent(level.below)
        self._observers: list[Observer] = [] if level.config.frozen else level.filling(Observer)
        self._transforms: list[Transform] = level.filling(Transform)
        selector = level.get("goals")
        self._goal_state = None if selector is None else GoalState(selector, level.task)
        self._decided, self._extras, self._began, self._pinned = (
            f"{level.path}/{group}" for group in ("decided", "extras", "began", "pinned")
        )
        self.actor = Actor(level, self._decided, self._extras)
        if level.link is not None and level.below is not None:
            self._commands = CommandStore(level.link, self._decided)
            self._hooks = hooks_of(level.link, level.below)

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
        age: Array | None = None,
    ) -> Array:
        """Return the env actions for `lanes`, [lanes, ...].

        Lanes marked in `explore` use the explorers and the modules' own random streams. The others
        take their best action, or sample one from `rng` if it is given. Under a link, `age` is the
        number of steps since the command from above was given.
        """
        if self._goal_state is not None and explore.all():
            carry.put(self._extras, lanes, {"task_goal": goal})
            goal = self._goal_state.goal(observation, goal, carry, lanes)
        link = self.level.link
        if link is None or self.below is None:
            self.actor.decide(observation, goal, carry, lanes, explore, rng, self.clock, age)
            return carry.get(self._decided, lanes)["action"]

        if (due := self._commands.due(carry, lanes)).any():
            some = slice(None) if due.all() else due
            asked = observation[some], goal[some], carry, lanes[some], explore[some], rng
            self.actor.decide(*asked, self.clock, None if age is None else age[some])
            self._open(link, *asked)
        commands = self._commands.read(carry, lanes)
        for hook in self._hooks:
            explore = explore & hook.explores(commands)
        carry.put(self._decided, lanes, {"age": commands.age + 1})
        seen = link.view(observation, goal)
        return self.below.act(seen, commands.command, carry, lanes, explore, rng, commands.age)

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
            commands = self._commands.read(carry, lanes)
            over = over | link.is_over(observation, commands.command, commands.age)
            for hook in self._hooks:
                over = over | hook.on_step(commands, observation, goal)
            commands.open = ~over
            self._commands.write(carry, commands, "open")
            self.below.advance(link.view(observation, goal), commands.command, carry, lanes, over)

    def record(self, step: Batch, carry: Carry, lanes: Array) -> None:
        """Record one env step of each lane. Each decision that it ends is stored as a row."""
        if self._goal_state is not None:
            step = self._goal_state.rescored(step, carry, lanes)
        self.advance(step.next_observation, step.next_goal, carry, lanes, step.cut)
        self._record(step, carry, lanes)

    def add_episodes(self, steps: Batch, ends: Array | None = None) -> None:
        """Store whole episodes of a dataset at every level. Links infer the commands."""
        link, is_top = self.level.link, ends is None
        if self._goal_state is not None:
            steps = steps.replace(extras={**steps.extras, "task_goal": steps.goal})
        if link is None or self.below is None:
            self._keep(steps, None)
            return
        command, over = self._keep_commands(link, steps, steps.cut if ends is None else ends)
        for skipped in range(1, link.cuts if is_top else 1):
            if len(rest := steps[places_in_runs(steps.cut) >= skipped]):
                self._keep_commands(link, rest, rest.cut)
        labels = {name: x for name, x in steps.extras.items() if name in LABEL_EXTRAS}
        self.below.add_episodes(_seen_from_below(link, steps.replace(extras=labels), command), over)

    def finish_dataset(self) -> None:
        """Tell the observers of every level that the last of the dataset has been added."""
        for observer in (x for agent in self.levels() for x in agent._observers):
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

    def learn(self, only_on_policy: bool = False) -> None:
        """Make the updates that are due, at every level."""
        for agent in self.levels():
            before = agent._space_updates()
            agent.trainer.catch_up(agent.steps, only_on_policy)
            agent._announce_space(before)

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

    def pin(self, carry: Carry, lanes: Array, action: Array) -> None:
        """Have the top level take these actions for the rest of these lanes' episodes."""
        carry.put(self._pinned, lanes, {"action": action, "pinned": np.ones(len(lanes), bool)})

    def views(self, step: Batch, carry: Carry, lanes: Array) -> list[Batch]:
        """Return an env step as each level sees it, starting with the top level."""
        if self.level.link is None or self.below is None:
            return [step.replace(action=carry.get(self._decided, lanes)["action"])]
        held = self._commands.read(carry, lanes)
        own = step.replace(action=held.command, extras={**step.extras, "age": held.age})
        lower = _seen_from_below(self.level.link, step, held.command)
        return [own, *self.below.views(lower, carry, lanes)]

    def commands(self, carry: Carry, lanes: Array) -> list[Array]:
        """Return the command in force under each link, starting with the top link."""
        linked = [agent for agent in self.levels() if agent.below is not None]
        return [agent._commands.read(carry, lanes).command for agent in linked]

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
        whole.extras |= {"duration": last + 1 - first}
        for hook in self._hooks:
            whole.extras |= hook.dataset_extras(steps, over)
        self._keep(whole, None)
        return command, over

    def _space_updates(self) -> int:
        return self.trainer.updates.get(f"{self.level.path}.goal_space", -1)

    def _announce_space(self, before: int) -> None:
        """If the goal space has learned, let the modules that depend on it know."""
        if self._space_updates() != before:
            self.level.get("goal_space").changed()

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
        command, count = self.actor.commands(link, observation, goal, carry, lanes), len(lanes)
        if (pins := carry.get(self._pinned, lanes)) and (pinned := pins["pinned"]).any():
            command[pinned] = link.command(observation[pinned], pins["action"][pinned])
        age, reward = np.zeros(count, np.int64), np.zeros(count, np.float32)
        commands = Commands(lanes, command, goal, age, reward, np.ones(count, bool), {})
        for hook in self._hooks:
            hook.on_open(commands, explore, rng)
        self._commands.write(carry, commands)
        carry.put(self._began, lanes, vars(observation))

    def _record(self, step: Batch, carry: Carry, lanes: Array) -> None:
        link, extras = self.level.link, carry.get(self._extras, lanes)
        if link is None or self.below is None:
            action = carry.get(self._decided, lanes)["action"]
            self._store(step.replace(action=action, extras=extras), lanes)
            return

        commands = self._commands.read(carry, lanes)
        commands.reward = commands.reward + step.reward if link.sums_rewards else step.reward
        for hook in self._hooks:
            hook.on_record(commands)
        self._commands.write(carry, commands, "reward")
        self.below._record(_seen_from_below(link, step, commands.command), carry, lanes)
        if (over := ~commands.open).any():
            extras["duration"] = commands.age
            for hook in self._hooks:
                extras |= hook.extras(commands)
            whole = step.replace(
                observation=Observation(**carry.get(self._began, lanes)),
                goal=commands.goal,
                action=commands.command,
                reward=commands.reward,
                extras=extras,
            )
            self._store(whole[over], lanes[over])

    def _store(self, rows: Batch, lanes: Array) -> None:
        if self.paused:
            return
        self.steps += len(lanes)
        self.clock += len(lanes)
        self._keep(rows, lanes)

    def _keep(self, rows: Batch, lanes: Array | None) -> None:
        """Transform rows, store them and pass them to observers. A dataset has no `lanes`."""
        for transform in self._transforms:
            before, free = rows.reward, rows.goal_free_reward
            rows = transform.transform(rows[np.arange(len(rows))])
            require_finite(transform, "rewards", rows.reward)
            rows.reward = rows.reward.astype(np.float32)
            rows.goal_free_reward = free + (rows.reward - before)
        if (replay := self.level.replay) is not None:
            rows.rows = replay.extend(rows) if lanes is None else replay.add(rows, lanes)
        for observer in self._observers:
            observer.observe(rows)


def _seen_from_below(link: Link, step: Batch, command: Array) -> Batch:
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
