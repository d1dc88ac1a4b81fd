"""Searching for a sequence of events that takes the world to a goal. States are scaled."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hrl.core.batch import places_in_runs
from hrl.core.spaces import Array
from hrl.modules.events.model import EventModel
from hrl.modules.events.table import Events

MAX_TOGGLES = 40
"""The most kinds for which all subsets are searched. Each half then has a million subsets."""
TURN_COST = 0.1
"""In the beam, each better state with the same wrong entries counts as this much more cost."""
StepCost = Callable[[Array, Array, Array], Array]
"""The costs of N events, each at least 1, from their states before, kinds and states after."""


@dataclass
class EventPlan:
    """The kinds of L events, [L], the state after each, [L, G], and the cost of each, [L]."""

    kinds: Array
    states: Array
    costs: Array
    arrives: bool
    """Whether it ends at the goal. If not, it ends as near to it as the search came."""

    @property
    def rank(self) -> tuple[bool, float]:
        """Of two plans, the one with the lower rank is the better."""
        return not self.arrives, float(self.costs.sum())


@dataclass
class Problem:
    """A search from `start` to a state whose `wanted` entries are within `margin` of `goal`."""

    events: Events
    model: EventModel
    step_cost: StepCost
    start: Array
    goal: Array
    wanted: Array
    margin: float

    def wrong(self, states: Array) -> Array:
        """Which entries of each state are not yet at the goal, [N, G]."""
        return (np.abs(states - self.goal) > self.margin) & self.wanted

    def successors(self, states: Array) -> tuple[Array, Array, Array]:
        """The events to try from N states: the index of each one's state, its kind and its result.

        They are the model's outcomes, and for each kind the goal's own values.
        """
        found = []
        for kind in self.events.kinds:
            direct = np.where(self.events.masks[kind] & self.wanted, self.goal, states)[:, None]
            results = np.concatenate([direct, self.model.outcomes(int(kind), states)], 1)
            useful = (np.abs(results - states[:, None]) > 1).any(-1)
            # An outcome next to the goal's values would only be a worse version of them.
            useful &= (np.abs(results - direct) > 1).any(-1)
            useful[:, 0] = (self.wrong(states) & self.events.masks[kind]).any(1)
            found.append((useful.nonzero()[0], np.full(useful.sum(), kind), results[useful]))
        parents, kinds, results = map(np.concatenate, zip(*found, strict=True))
        return parents, kinds, results


def beam_search(problem: Problem, width: int, max_steps: int) -> EventPlan:
    """Expand the `width` most promising states at each depth, until no plan can be cheaper.

    States are merged on a grid of the tolerance. A state is promising if its cost so far, plus the
    least number of events that could move its wrong entries, is low. States with the same wrong
    entries take turns with the others, or the many places to put a block aside would crowd out the
    one detour that is needed, such as opening a lock.
    """
    masks = problem.events.masks
    shares = 1 / np.maximum((masks * masks.sum(1, keepdims=True)).max(0), 1)
    mixers = np.random.default_rng(0).integers(2**62, size=masks.shape[1])

    def cells(states: Array) -> Array:
        return (2 * np.rint(states - problem.goal).astype(int) + problem.wrong(states)) @ mixers

    states, costs = problem.start[None], np.zeros(1)
    seen, seen_costs = cells(states), costs
    layers: list[tuple[Array, ...]] = []
    best, best_at = (float((problem.wrong(states) @ shares)[0]), 0.0), (0, 0)
    for depth in range(1, max_steps + 1):
        parents, kinds, results = problem.successors(states)
        keys, least = cells(results), costs[parents] + 1
        left = np.ceil((wrong := problem.wrong(results) @ shares) - 1e-6)
        known = seen.searchsorted(keys).clip(max=len(seen) - 1)
        bound = np.where(seen[known] == keys, seen_costs[known], np.inf)
        bound = np.minimum(bound, np.inf if best[0] else best[1] - left)
        if not len(tried := np.flatnonzero(least < bound)):
            break
        step = problem.step_cost(states[parents[tried]], kinds[tried], results[tried])
        total = least[tried] - 1 + step
        order = np.argsort(total + left[tried] + wrong[tried] / 10, kind="stable")
        order = order[total[order] < bound[tried[order]]]
        order = order[np.sort(np.unique(keys[tried[order]], return_index=True)[1])]
        turn = _count_earlier(problem.wrong(results[tried[order]]) @ mixers)
        order = order[np.argsort((total + left[tried])[order] + TURN_COST * turn)[:width]]
        if not len(kept := tried[order]):
            break
        states, costs = results[kept], total[order]
        layers.append((parents[kept], kinds[kept], states, step[order]))
        nearest = np.lexsort((costs, wrong[kept]))[0]
        if (score := (float(wrong[kept][nearest]), float(costs[nearest]))) < best:
            best, best_at = score, (depth, nearest)
        seen, first = np.unique(np.append(keys[kept], seen), return_index=True)
        seen_costs = np.append(costs, seen_costs)[first]

    (depth, index), steps = best_at, []
    for parents, *layer in reversed(layers[:depth]):
        steps.append([x[index] for x in layer])
        index = parents[index]
    kinds, states, costs = (np.array([step[i] for step in steps[::-1]]) for i in range(3))
    return EventPlan(kinds.astype(int), states.reshape(depth, len(shares)), costs, not best[0])


def toggle_search(problem: Problem) -> EventPlan | None:
    """If every event flips its entries between two values, find the fewest that reach the goal.

    The order of such events does not change their result, so a plan is a subset of the kinds. The
    search meets in the middle: it lists what each subset of half of the kinds flips, and looks for
    two that add up to the goal. The cheapest event is then taken first. Returns None for other
    worlds, and where no subset reaches the goal.
    """
    events, kinds = problem.events, problem.events.kinds
    masks = events.masks[kinds]
    if len(kinds) > MAX_TOGGLES or not all(map(events.flips, kinds)):
        return None
    # Random words stand for the entries, so that XOR on one word flips any number of them.
    words = np.random.default_rng(0).integers(2**62, size=masks.shape[1]) * problem.wanted
    effects = np.bitwise_xor.reduce(masks * words, axis=1)
    needed = np.bitwise_xor.reduce(problem.wrong(problem.start) * words)
    half = len(kinds) // 2
    (low, low_subsets), (high, high_subsets) = _subsets(effects[:half]), _subsets(effects[half:])
    _, i, j = np.intersect1d(low, high ^ needed, assume_unique=True, return_indices=True)
    if not len(subsets := low_subsets[i] | high_subsets[j] << half):
        return None
    subset = subsets[np.bitwise_count(subsets).argmin()]
    todo, state, steps = kinds[subset >> np.arange(len(kinds)) & 1 == 1], problem.start, []
    while len(todo):
        results = np.where(events.masks[todo], -state, state)
        costs = problem.step_cost(np.tile(state, (len(todo), 1)), todo, results)
        steps.append((todo[best := costs.argmin()], state := results[best], costs[best]))
        todo = np.delete(todo, best)
    found, states, costs = map(np.array, zip(*steps, strict=True))
    return EventPlan(found, states, costs, True)


def _count_earlier(keys: Array) -> Array:
    """For each key, the number of equal ones before it."""
    order = np.argsort(keys, kind="stable")
    return places_in_runs(np.diff(keys[order], append=-1) != 0)[np.argsort(order)]


def _subsets(effects: Array) -> tuple[Array, Array]:
    """Each XOR of a subset of `effects`, and the smallest subset that gives it, as a bit mask."""
    totals = np.zeros(1, np.int64)
    for effect in effects:
        totals = np.append(totals, totals ^ effect)
    order = np.argsort(np.bitwise_count(np.arange(len(totals))), kind="stable")
    unique, first = np.unique(totals[order], return_index=True)
    return unique, order[first]
