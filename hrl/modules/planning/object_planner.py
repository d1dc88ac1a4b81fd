"""A planner over the events that change objects. It follows no single paper."""

import functools
import logging
from collections.abc import Sequence

import numpy as np
import pydantic

from hrl.core.acting import Decision, PolicyInput
from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count, Rows
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array, Layout
from hrl.modules.events.link import NO_EVENT, EventLink
from hrl.modules.events.model import EventModel
from hrl.modules.planning.base import PathPlanner, PlanState, frontier_weights
from hrl.modules.planning.event_search import EventPlan, Problem, beam_search, toggle_search
from hrl.modules.planning.risk import success_probability
from hrl.roles import Link

TASK, PRACTICE, TRIAL, ROAMING = range(4)
"""The modes in training: pursuing the task's goal, planning for one event, commanding one event
whatever the model says, and acting at random."""
ROAMING_COMMANDS = 4
"""The number of commands for which an env roams."""
REMEMBERED_FAILURES = 8
"""The number of its latest failed steps that an episode remembers."""
IMPLAUSIBLE = 10.0
"""A step that costs more than this is one that the model holds to be impossible."""
log = logging.getLogger("hrl")


class _Memory:
    """The plans of N envs, as arrays of the carry. Edit them in place."""

    def __init__(self, plan: PlanState, max_steps: int, commands: Layout) -> None:
        size = commands.size - 1
        self.steps = plan.array("steps", max_steps, commands.size, dtype=commands.dtype)
        """The command of each step."""
        self.length, self.done = plan.array("length"), plan.array("done")
        """The number of steps in each plan, and of those that have ended."""
        self.goal = plan.array("goal", size, dtype=plan.target.dtype)
        """The goal that each plan was made for."""
        self.has_plan = plan.array("has_plan", dtype=bool)
        """Whether that plan reaches its goal by steps that are possible."""
        self.start = plan.array("start", size, dtype=np.float32)
        """The scaled state in which the current step began."""
        self.failed = plan.array("failed", REMEMBERED_FAILURES, 2 * size + 1, dtype=np.float32)
        self.failures = plan.array("failures")
        """The latest steps that failed, as `search` takes them, and the count of all that did."""


@register("object-planner")
class ObjectPlanner(PathPlanner):
    """Searches for the cheapest sequence of events that reaches the goal, and commands each.

    A step costs 1, plus the model's penalty if it is implausible, plus its risk: minus the log of
    the probability that it works. That probability falls when the very same step fails in an
    episode, and when its kind fails in training. The planner follows its plan for as long as the
    world is as predicted, and otherwise searches again.

    In training, each env pursues the task's goal, or practises the kind of event that has
    succeeded least often, or has the explorer `roam` below act at random to find new kinds.
    """

    unsaved = ("_has_warned",)

    class Config(ModuleConfig):
        width: Rows = 512
        """The number of states that the search keeps at each depth."""
        max_steps: Count = 32
        """The most events in a plan."""
        practice: Probability = 0.5
        """In training, the share of targets that are events to practise."""
        roam: Probability = 0.2
        """In training, the share of targets that are random actions. The rest are the task's."""
        patience: pydantic.PositiveInt = 2
        """In training, give up a target after this many steps that made its plan no shorter."""

    config: Config
    link: EventLink

    def setup(self) -> None:
        links: list[Link] = self.find(Link)
        if not links or not isinstance(links[0], EventLink):
            raise self.refuse("works only at a level with `link: event`.")
        if self.config.practice + self.config.roam > 1 + 1e-9:
            raise self.refuse("has `practice` and `roam` shares that add up to more than 1.")
        self.link, self._has_warned = links[0], False
        self.model: EventModel = self.need(EventModel)
        self.attempts = np.zeros((2, self.link.actions.size))
        """The number of commands of each kind that failed, and that succeeded, in training."""

    def choose_targets(self, position: Array, goal: Array, plan: PlanState) -> None:
        events, c = self.link.events, self.config
        arrived = (np.abs(events.scaled(plan.target) - events.scaled(position)) <= 1).all(1)
        over = (plan.steps_left <= 0) | (plan.stalled_for >= c.patience)
        for env in np.flatnonzero(over | (arrived & (plan.mode != ROAMING))):
            shares = [max(1 - c.practice - c.roam, 0), c.practice / 2, c.practice / 2, c.roam]
            plan.mode[env] = mode = self.rng.choice(4, p=shares) if len(events) else ROAMING
            plan.steps_left[env] = {TRIAL: 1, ROAMING: ROAMING_COMMANDS}.get(mode, c.max_steps)
            plan.stalled_for[env] = 0
            if mode in (PRACTICE, TRIAL):
                kind, plan.target[env] = self._least_known_change(position[env], goal[env])
                plan.array("kind")[env] = kind
        plan.target[plan.mode == TASK] = goal[plan.mode == TASK]

    def follow(
        self, position: Array, target: Array, plan: PlanState
    ) -> tuple[Array, dict[str, Array]]:
        events, unplanned, trial = self.link.events, plan.mode >= TRIAL, plan.mode == TRIAL
        memory = _Memory(plan, self.config.max_steps, self.link.goal_layout)
        commands = self.link.command_for(np.full(len(position), NO_EVENT), position)
        stuck, has_begun = np.zeros(len(position), bool), plan.array("has_begun", dtype=bool)
        position, has_begun[:] = position + events.settling * ~has_begun[:, None], True
        for env in np.flatnonzero(~unplanned).tolist() if len(events) else ():
            stuck[env] = self._check_step(memory, env, events.scaled(position[env]))
            is_over = memory.done[env] == memory.length[env]
            if stuck[env] or is_over or (memory.goal[env] != target[env]).any():
                self._replan(memory, env, position[env], target[env])
            if memory.done[env] < memory.length[env]:
                commands[env] = memory.steps[env, memory.done[env]]
            else:  # the last kind is asked to leave things as they are, and so to keep holding them
                last = memory.steps[env, memory.length[env] - 1, -1]
                commands[env, -1] = last if memory.length[env] else events.kinds[0]
        commands[trial] = self.link.command_for(plan.array("kind"), target)[trial]
        memory.length[unplanned] = memory.done[unplanned] = 0
        memory.start[:], left = events.scaled(position), memory.length - memory.done
        plan.count_stalls(plan.mode, left, left >= plan.best)
        return commands, {"stuck": stuck, "roam": plan.mode == ROAMING}

    def search(self, start: Array, goal: Array, failed: Array) -> EventPlan:
        """Return the cheapest plan between two scaled states. Override it to search another way.

        `failed` holds the steps that failed, [F, 2 G + 1]: the state before each, the state that
        was expected after it, and its kind.
        """
        events = self.link.events
        gaps = np.abs(goal - start) * events.wanted
        # The task may add up the entries' errors, so the worst is redone until their norm is small.
        margin = min(1.0, 0.99 * gaps.max()) if np.linalg.norm(gaps) > 1 else 1.0
        cost = functools.partial(self.step_costs, failed)
        problem = Problem(events, self.model, cost, start, goal, events.wanted, margin)
        if not problem.wrong(start).any():
            return EventPlan(np.zeros(0, int), np.zeros((0, len(start))), np.zeros(0), True)
        toggles, c = toggle_search(problem), self.config
        plans = [toggles] if toggles and len(toggles.kinds) <= c.max_steps else []
        if not plans or plans[0].costs.max() > IMPLAUSIBLE:
            plans.append(beam_search(problem, c.width, c.max_steps))
        return min(plans, key=lambda plan: plan.rank)

    def step_costs(self, failed: Array, before: Array, kind: Array, after: Array) -> Array:
        """The cost of each of N events, [N]."""
        penalty = np.zeros(len(kind))
        for each in np.unique(kind).tolist():
            penalty[kind == each] = self.model.penalty(
                each, before[kind == each], after[kind == each]
            )
        same = (np.abs(np.hstack([before, after])[:, None] - failed[:, :-1]) <= 1).all(-1)
        repeats = (same & (kind[:, None] == failed[:, -1])).sum(1)
        known = self.link.events.counts + self.attempts[1] + 1
        chance = success_probability(known, self.attempts[0])[kind] * success_probability(
            1, repeats
        )
        return 1 + penalty * (1 + repeats) - np.log(chance)

    def observe(self, batch: Batch) -> None:
        asks = ~self.link.near(batch.observation.achieved_goal, batch.action)
        arrived = self.link.near(batch.next_observation.achieved_goal, batch.action)
        np.add.at(self.attempts, (arrived[asks].astype(int), batch.action[asks, -1].astype(int)), 1)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        decision = super().act(moment, carry)
        if not (moment.training or self._has_warned or carry["has_plan"].all()):
            self._has_warned = True
            log.warning(
                "%s found no plan for a goal, of at most max_steps=%d events at width=%d, and "
                "takes the steps that come nearest. The goal may need an event that its experience "
                "lacks.", self, self.config.max_steps, self.config.width,
            )  # fmt: skip
        return decision

    def plan_steps(
        self, carry: dict[str, Array], entry_names: Sequence[str] | None
    ) -> tuple[list[str], int]:
        names, events = [], self.link.events
        for command in carry["steps"][0, : carry["length"][0]]:
            mask = events.masks[kind := int(command[-1])]
            place = ", ".join(map(_rounded, command[:-1][mask].tolist(), events.tolerance[mask]))
            names.append(f"{events.name(kind, entry_names)} to {place}")
        return names + ["no plan was found"] * (not carry["has_plan"][0]), int(carry["done"][0])

    def _least_known_change(self, position: Array, goal: Array) -> tuple[int, Array]:
        """Draw a kind that has seldom succeeded, and an achieved goal that it should leave.

        The outcome is that of a stored event or, half of the time, what the task's `goal` asks for.
        """
        events = self.link.events
        now, wanted = events.scaled(position), events.scaled(goal)
        changes = ((np.abs(events.after - now) > 1) & events.masks[events.kind]).any(1)
        weights = (frontier_weights(self.attempts[1]) / events.counts.clip(1))[events.kind]
        weights *= changes | ~changes.any()
        kind = events.kind[event := self.rng.choice(len(events), p=weights / weights.sum())]
        is_asked = (np.abs(wanted - now) > 1)[events.masks[kind]].any() and self.rng.random() < 0.5
        outcome = np.where(events.masks[kind], wanted if is_asked else events.after[event], now)
        return kind, events.unscaled(outcome, position)

    def _check_step(self, memory: _Memory, env: int, state: Array) -> bool:
        """Count the step that has just ended, if any. Returns whether it missed its prediction."""
        if memory.done[env] == memory.length[env]:
            return False
        command = memory.steps[env, memory.done[env]]
        expected = self.link.events.scaled(command[:-1])
        memory.done[env] += 1
        if (np.abs(state - expected) <= 1).all():
            return False
        slot = memory.failures[env] % REMEMBERED_FAILURES
        memory.failed[env, slot] = np.concatenate([memory.start[env], expected, command[-1:]])
        memory.failures[env] += 1
        return True

    def _replan(self, memory: _Memory, env: int, position: Array, target: Array) -> None:
        """Search anew. If there is nothing to do, the old plan stays, and counts as finished."""
        events, failed = self.link.events, memory.failed[env, : memory.failures[env]]
        found = self.search(events.scaled(position), events.scaled(target), failed)
        memory.has_plan[env] = found.arrives and (found.costs < IMPLAUSIBLE).all()
        memory.done[env], memory.goal[env] = memory.length[env], target
        if count := len(found.kinds):
            states = events.unscaled(found.states, position)
            memory.steps[env, :count] = self.link.command_for(found.kinds, states)
            memory.length[env], memory.done[env] = count, 0


def _rounded(value: float, tolerance: float) -> str:
    """Write a number with the decimals that the tolerance's first digit needs."""
    return f"{round(value, max(-int(np.floor(np.log10(tolerance))), 0)) + 0:.10g}"
