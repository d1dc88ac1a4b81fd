"""Events, their rules, and the search over them, on worlds small enough to work out by hand."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hrl.modules.events import rules
from hrl.modules.events.contacts import Contacts
from hrl.modules.events.finder import find_in
from hrl.modules.events.segments import Trajectories, kinds_of, same_object
from hrl.modules.events.table import Events
from hrl.modules.planning.event_search import Problem, beam_search, toggle_search


def trajectory(states):
    states = np.asarray(states, float)
    return Trajectories(states[:-1], states[1:], np.arange(len(states) - 1) == len(states) - 2)


def play(rounds=6):
    """Ten steps of rest, four in which a block moves, ten of rest, and one that flips a switch."""
    states = [np.zeros(3)]
    for turn in range(rounds):
        sign = (-1) ** turn
        for change in [[0, 0, 0]] * 10 + [[0.7, 0.9, 0]] * 4 + [[0, 0, 0]] * 10 + [[0, 0, 1]]:
            states.append(states[-1] + sign * np.array(change))
    return np.round(states + [states[-1]] * 10, 6)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
def test_events_are_cut_where_objects_rest_whatever_the_units(unit):
    scale = np.array([unit, unit, 1])
    events, found = find_in(trajectory(play() * scale), 0.5 * scale, is_whole=False)
    assert events.masks.tolist() == [[False, False, True], [True, True, False]]
    assert found.kind.tolist() == [1, 0] * 6
    assert found.first[:4].tolist() == [10, 24, 35, 49]
    assert found.last[:4].tolist() == [13, 24, 38, 49]
    assert found.lead[:4].tolist() == [0, 14, 25, 39]
    assert events.duration.tolist() == [11, 14]


@pytest.mark.parametrize(
    ("slow", "is_pause"),
    [([0] * 4, True), ([0.1, -0.1, 0.05, -0.1], True), ([0.1] * 4, False), ([1] * 4, False)],
)
def test_standing_or_trembling_is_a_pause_and_a_slow_approach_is_not(slow, is_pause):
    hand = 1000 * np.cumsum([0, 1, 1, *slow, 1, 1])[:, None].astype(float)
    pauses = trajectory(np.zeros((10, 1))).pauses(hand, limits=np.ones(1))
    assert pauses.tolist() == [False] * 2 + [is_pause] * 4 + [False] * 3


def test_sensor_noise_makes_no_events():
    noisy = play(20)
    noisy[:, :2] += np.random.default_rng(0).normal(0, 0.02, (len(noisy), 2))
    events, _ = find_in(trajectory(noisy), np.full(3, 0.5), is_whole=False)
    assert events.counts.tolist() == [20, 20]


def test_in_whole_observations_the_body_and_copies_are_not_part_of_the_world():
    world = play(20)
    hand = np.sin(np.arange(len(world)) / 3)
    speed = np.diff(world[:, 0], prepend=0)
    seen = np.column_stack([hand, world[:, 0], speed, 3 * world[:, 0], world[:, 2]])
    events, _ = find_in(trajectory(seen), np.zeros(5), is_whole=True)
    assert np.isfinite(events.tolerance).tolist() == [False, True, False, False, True]


def test_a_part_of_a_kind_belongs_to_it_and_a_rare_collision_is_an_accident():
    moved = np.repeat([[1, 1, 0], [1, 0, 0], [0, 0, 1], [1, 1, 1]], [60, 5, 30, 2], 0).astype(bool)
    masks, kind = kinds_of(moved)
    assert masks.astype(int).tolist() == [[1, 1, 0], [0, 0, 1]]
    assert kind[[0, 60, 65, 95]].tolist() == [0, 0, 1, -1]


def test_a_coordinate_that_seldom_moves_is_part_of_its_object():
    moved = np.repeat([[1, 1, 0, 0], [1, 1, 1, 0], [0, 0, 0, 1]], [20, 2, 9], 0).astype(bool)
    assert same_object(moved)[[0, -1]].tolist() == [[1, 1, 1, 0], [0, 0, 0, 1]]


def test_quick_moves_of_two_objects_in_turn_are_separate_events():
    states = [
        *(states := play()),
        *(states[-1] + [[0, 0, 1]] * 2),
        *[[3, 3, 1]] * 2,
        *[[3, 3, 0]] * 9,
    ]
    _, found = find_in(trajectory(states), np.full(3, 0.5), is_whole=False)
    assert found.kind[-3:].tolist() == [0, 1, 0]


def test_a_contact_follows_the_object_despite_knocks_and_leaves_out_what_is_free():
    rng = np.random.default_rng(0)
    world = rng.uniform(-1, 1, (50, 1))
    state = np.column_stack([2 * world[:, 0] + 1, np.full(50, 0.3), rng.normal(size=50)])
    state[:4, 0] += 1.5
    contacts = Contacts(kinds=1, slots=3)
    contacts.fit(0, state, world, np.array([0]), variance=np.full(3, 2.0))
    offsets = contacts.offsets(np.array([0]), np.array([[1.5, 0.5, 9]]), np.array([[0.5]]))
    assert offsets[0] == pytest.approx([0.5 / 0.1, -0.2 / 0.1, 0])  # the least spread is 0.1


def locked(rng, count):
    """Features of events that happen only while the first is 1, and of shuffled ones."""
    real, shuffled = (rng.uniform(-3, 3, (x, 3)) for x in (count, 4 * count))
    real[:, 0], shuffled[:, 0] = 1, rng.choice([-1, 1], len(shuffled))
    return real, shuffled


def test_a_lock_is_one_rule_whose_evidence_is_the_count_that_is_missing():
    real, shuffled = locked(np.random.default_rng(0), 200)
    (box,) = boxes = rules.empty_boxes(real, [shuffled])
    assert (rules.inside(shuffled, boxes)[:, 0] == (shuffled[:, 0] < 0)).all()
    assert box[3, 0] == pytest.approx((shuffled[:, 0] < 0).sum() / 4)


def test_only_the_state_counts_as_near_a_rule():
    boxes = np.array([[[0, 0, 1], [-1, -1, 1], [-2, -2, 0], [50] * 3]])  # x0 < 2 and x1 > 0
    points = np.array([[1, 1], [2.25, 1], [3.5, 1], [2.25, -0.1]])
    assert rules.nearness(points, boxes, loose=1).tolist() == [1, 0.75, 0, 0]
    assert rules.nearness(points, boxes[:0], loose=1).tolist() == [0] * 4


def test_a_fluke_leaves_no_gap_in_a_rule():
    real, shuffled = locked(np.random.default_rng(0), 200)
    real[0] = -1, 2.95, 0
    assert rules.inside(np.array([[-1, 2.95, 0]]), rules.empty_boxes(real, [shuffled])).any()


@pytest.mark.parametrize("seed", range(5))
def test_chance_makes_no_rules(seed):
    real, shuffled = np.split(np.random.default_rng(seed).uniform(-3, 3, (500, 4)), [100])
    assert not len(rules.empty_boxes(real, [shuffled]))


class Flips:
    """A model of events that negate their entries."""

    def __init__(self, masks):
        self.masks = masks

    def outcomes(self, kind, states):
        return np.where(self.masks[kind], -states, states)[:, None]


def flipping(masks, start, goal, cost=lambda before, kind, after: np.ones(len(kind))):
    masks = np.array(masks, bool)
    events = Events(masks.shape[1], len(masks))
    events.masks, events.kind, events.before = masks, np.arange(len(masks)), np.ones(masks.shape)
    events.after = np.where(masks, -1.0, 1.0)
    wanted = np.ones(masks.shape[1], bool)
    return Problem(events, Flips(masks), cost, np.array(start, float), np.array(goal), wanted, 1.0)


@given(st.lists(st.integers(1, 31), min_size=2, max_size=7, unique=True), st.integers(1, 31))
def test_the_search_over_toggles_finds_the_fewest_as_trying_every_subset_does(effects, change):
    masks, flipped = (np.array(x)[..., None] >> np.arange(5) & 1 for x in (effects, change))
    subsets = (x for n in range(1, 8) for x in itertools.combinations(effects, n))
    fewest = next((len(x) for x in subsets if np.bitwise_xor.reduce(x) == change), None)
    plan = toggle_search(flipping(masks, np.ones(5), 1.0 - 2 * flipped))
    assert (plan and len(plan.kinds)) == fewest
    assert plan is None or (plan.states[-1] == 1 - 2 * flipped).all()


def needs_the_lock_open(before, kind, after):
    return 1 + 15.0 * ((kind == 1) & (before[:, 0] > 0))


def test_the_beam_opens_a_lock_and_closes_it_again():
    problem = flipping(np.eye(2), [1, 1], [1, -1], needs_the_lock_open)
    plan = beam_search(problem, width=8, max_steps=5)
    assert (plan.kinds.tolist(), plan.costs.tolist(), plan.arrives) == ([0, 1, 0], [1, 1, 1], True)


def test_a_search_that_runs_out_of_steps_comes_as_near_as_it_can():
    plan = beam_search(flipping(np.eye(4), np.ones(4), -np.ones(4)), width=8, max_steps=3)
    assert (len(plan.kinds), plan.arrives) == (3, False)
