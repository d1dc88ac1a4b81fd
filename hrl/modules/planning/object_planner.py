"""A planner over the events that change objects. It follows no single paper."""

import functools
import logging

import numpy as np
import pydantic

from hrl.core.acting import Decision, PolicyInput
from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count, Rows
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.modules.events.link import NO_EVENT, EventLink
from hrl.modules.events.model import EventModel
from hrl.modules.planning.base import PathPlanner, PlanState, frontier_weights
from hrl.modules.planning.event_search import EventPlan, Problem, beam_search, toggle_search
from hrl.modules.planning.risk import success_probability
from hrl.roles import Link

TASK, PRACTICE, ROAMING = range(3)
"""The modes in training: pursuing the task's goal, practising one event, or acting at random."""
REMEMBERED_FAILURES = 8
"""The number of its latest failed steps that an episode remembers."""
IMPLAUSIBLE = 8.0
"""A step that costs more than this is one that the model holds to be impossible."""
log = logging.getLogger("hrl")


@register("object-planner")
class ObjectPlanner(PathPlanner):
    """Searches for the cheapest sequence of events that reaches the goal, and commands each.

    A step costs 1, plus the model's doubt that it is possible, plus its risk: minus the log of the
    probability that it works. That probability falls when the very same step fails in an episode,
    and when its kind fails in training. The planner follows its plan for as long as the world is as
    predicted, and otherwise searches again.

    In training, each env pursues the task's goal, or practises the kind of event that has
    succeeded least often, or has the explorer `roam` below act at random to find new kinds.
    """

    unsaved = ("_has_warned",)

    class Config(ModuleConfig):
        width: Rows = 256
        """The number of states that the search keeps at each depth."""
        max_steps: Count = 32
        """The most events in a plan."""
        practice: Probability = 0.5
        """In training, the share of targets that are events to practise."""
        roam: Probability = 0.1
        """In training, the share of targets that are random actions. The rest are the task's."""
        patience: pydantic.PositiveInt = 4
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
        for env in np.flatnonzero(over | arrived | (plan.mode == ROAMING)):
            shares = [max(1 - c.practice - c.roam, 0), c.practice, c.roam]
            plan.mode[env] = self.rng.choice(3, p=shares) if len(events) else ROAMING
            plan.steps_left[env], plan.stalled_for[env] = c.max_steps, 0
            if plan.mode[env] == PRACTICE:
                weights = (frontier_weights(self.attempts[1]) / events.counts.clip(1))[events.kind]
                event = self.rng.choice(len(events), p=weights / weights.sum())
                mask, now = events.masks[events.kind[event]], events.scaled(position[env])
                wished = np.where(mask, events.after[event], now)
                plan.target[env] = events.unscaled(wished, position[env])
        plan.target[plan.mode == TASK] = goal[plan.mode == TASK]

    def follow(
        self, position: Array, target: Array, plan: PlanState
    ) -> tuple[Array, dict[str, Array]]:
        events, size, most = self.link.events, position.shape[1], self.config.max_steps
        steps = plan.array("steps", most, size + 1, dtype=self.link.goal_layout.dtype)
        length, done, made_for = plan.array("length"), plan.array("done"), self._made_for(plan)
        failed = plan.array("failed", REMEMBERED_FAILURES, size + 1, dtype=np.float32)
        failures, has_plan = plan.array("failures"), plan.array("has_plan", dtype=bool)
        now, goal, roaming = events.scaled(position), events.scaled(target), plan.mode == ROAMING
        commands = self.link.command_for(np.full(len(now), NO_EVENT), position)
        stuck = np.zeros(len(now), bool)
        for env in np.flatnonzero(~roaming) if len(events) else ():
            command = steps[env, min(done[env], max(length[env] - 1, 0))].copy()
            expected, was_busy = events.scaled(command[:-1]), done[env] < length[env]
            stuck[env] = was_busy and (np.abs(now[env] - expected) > 1).any()
            if stuck[env]:
                failed[env, failures[env] % REMEMBERED_FAILURES] = [*expected, command[-1]]
                failures[env] += 1
            done[env] += was_busy
            if stuck[env] or done[env] == length[env] or (made_for[env] != target[env]).any():
                found = self.search(now[env], goal[env], failed[env, : failures[env]])
                has_plan[env] = found.arrives and bool((found.costs < IMPLAUSIBLE).all())
                if count := len(found.kinds):
                    states = events.unscaled(found.states, position[env])
                    steps[env, :count] = self.link.command_for(found.kinds, states)
                    length[env], done[env], made_for[env] = count, 0, target[env]
                else:  # the last command is repeated, so that the skill holds what it has reached
                    done[env] = length[env]
            if length[env]:
                commands[env] = steps[env, min(done[env], length[env] - 1)]
                if done[env] == length[env]:
                    commands[env, :-1] = position[env]
            else:
                commands[env, -1] = events.kinds[0]
        length[roaming] = done[roaming] = 0
        plan.count_stalls(plan.mode, left := length - done, left >= plan.best)
        return commands, {"stuck": stuck, "roam": roaming}

    def search(self, start: Array, goal: Array, failed: Array) -> EventPlan:
        """Return the cheapest plan between two scaled states. Override it to search another way.

        `failed` holds the steps that failed, [F, G + 1]: each one's expected state and its kind.
        """
        events = self.link.events
        gaps = np.abs(goal - start) * events.wanted
        # The task may add up the entries' errors, so the worst is redone until their norm is small.
        margin = min(1.0, 0.99 * gaps.max()) if np.linalg.norm(gaps) > 1 else 1.0
        cost = functools.partial(self.step_costs, failed)
        problem = Problem(events, self.model, cost, start, goal, events.wanted, margin)
        if not problem.wrong(start).any():
            return EventPlan(np.zeros(0, int), np.zeros((0, len(start))), np.zeros(0), True)
        found = toggle_search(problem)
        if (
            found is None
            or len(found.kinds) > self.config.max_steps
            or found.costs.max() > IMPLAUSIBLE
        ):
            found = beam_search(problem, self.config.width, self.config.max_steps)
        return found

    def step_costs(self, failed: Array, before: Array, kind: Array, after: Array) -> Array:
        """The cost of each of N events, [N]."""
        same = (np.abs(after[:, None] - failed[:, :-1]) <= 1).all(-1)
        repeats = (same & (kind[:, None] == failed[:, -1])).sum(1)
        known = self.link.events.counts + self.attempts[1] + 1
        chance = success_probability(known, self.attempts[0])[kind] * success_probability(
            1, repeats
        )
        return 1 + self.model.doubt(before, kind, after) - np.log(chance)

    def observe(self, batch: Batch) -> None:
        kind = batch.action[:, -1].astype(int)
        arrived = self.link.near(batch.next_observation.achieved_goal, batch.action)
        np.add.at(self.attempts, (arrived[kind >= 0].astype(int), kind[kind >= 0]), 1)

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

    def plan_steps(self, carry: dict[str, Array]) -> tuple[list[str], int]:
        names = []
        for command in carry["steps"][0, : carry["length"][0]]:
            values = command[:-1][self.link.events.masks[kind := int(command[-1])]]
            place = ", ".join(f"{round(float(x), 2) + 0:.3g}" for x in values)
            names.append(f"{self.link.events.name(kind)} to {place}")
        return names + ["no plan was found"] * (not carry["has_plan"][0]), int(carry["done"][0])

    def _made_for(self, plan: PlanState) -> Array:
        return plan.array("made_for", plan.target.shape[1], dtype=plan.target.dtype)
