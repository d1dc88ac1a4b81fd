import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist

import hrl
from hrl.core.module import Context
from hrl.core.spaces import Actions, Layout, Leaf, Spec
from hrl.modules.goals.coordinates import Coordinates
from hrl.modules.planning.graph import LandmarkGraph
from hrl.modules.planning.landmarks import Landmarks
from tests.support.rings import seen_at
from tests.support.tools import IDLE, collect

XY, CPU = Layout(leaves=(Leaf(shape=(2,)),)), torch.device("cpu")
U = [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2)]
SHORT_CUT = [(0, 0), (0, 1), (0, 2)]

PLANE = Coordinates(
    Coordinates.Config(),
    Context(
        "plane", Spec(state=XY, goal=XY, actions=Actions(size=2)), 0, CPU, lambda *_, **__: [0]
    ),
)


def seen(*points):
    points = np.array(points, np.float32)
    return seen_at(points)


def planner_after(*walks, link=None, **settings):
    agent = {
        "policy": {"type": "planner", "spacing": 0.5, **settings},
        "link": {"type": "subgoal", "period": 1, "bounds": {"low": -9, "high": 9}, **(link or {})},
        "below": {"learner": {**IDLE, "gamma": 0.9}},
    }
    planner = collect(agent).agent.level.policy
    for walk in walks:
        planner.landmarks.walk(seen(*walk[:-1]), seen(*walk[1:]), 0.5)
    planner.replan()
    return planner


def decide(planner, position, goal, carry=None, training=False):
    moment = hrl.PolicyInput(seen(position), np.array([goal], np.float32), None, 0, training, None)
    decision = planner.act(moment, {} if carry is None else carry)
    return tuple(planner.link.command(seen(position), decision.action)[0].round(4)), decision


def route(planner, start, goal):
    return [tuple(point) for point in planner.route(seen(start), np.array([goal])).tolist()]


def walk_to(planner, goal, wall):
    """The places that an env visits from (0, 0), if it never gets from `wall[0]` to `wall[1]`."""
    places, carry, marks = [(0, 0)], {}, np.array([*U, SHORT_CUT[1]])
    while places[-1] != goal and len(places) < 40:
        aim = decide(planner, places[-1], goal, carry)[0]
        there = tuple(marks[cdist([aim], marks).argmin()].tolist())
        places.append(places[-1] if [places[-1], there] == wall else there)
    return places


def test_a_landmark_with_stalls_is_avoided_until_enough_moves_from_it_have_worked():
    planner = planner_after(U, SHORT_CUT, stall_cost=3)
    stalls = (False, 1, SHORT_CUT), (True, 1, SHORT_CUT), (True, 1, U), (False, 198, SHORT_CUT)
    for lasting, successes, way in stalls:
        planner.landmarks.fail(np.array([[0.0, 1]]), np.array([[0.0, 2]]), lasting)
        planner.landmarks.walk(seen(*[(0, 1)] * successes), seen(*[(0, 2)] * successes), 0.5)
        planner.replan()
        assert route(planner, (0, 0), (0, 2)) == way
    # The second stall counts there, and again in the mean over each neighbourhood of three.
    risk, (_, ends) = np.log((202.05 + 3) / 202.05), planner.graph.edges
    places = planner.graph.goals[ends]
    risks = [planner.graph.risk[(places == x).all(1)][0] for x in (*SHORT_CUT[:2], U[1])]
    assert risks == pytest.approx([risk / 3, risk + risk / 3, 0])


@pytest.mark.parametrize(("steps_each", "timeout"), [(1, 4), (3, 11), (20, 40)])
def test_patience_is_at_most_a_few_times_as_long_as_a_move(steps_each, timeout):
    walk = [place for place in U for _ in range(steps_each)][: 6 * steps_each + 1]
    assert planner_after(walk, max_delay=4).timeout == timeout
    assert planner_after(walk).timeout == 40


def test_an_evaluation_goes_round_a_move_that_fails_and_leaves_the_graph_as_it_was():
    planner = planner_after(U, SHORT_CUT, hops=1, patience=4)
    assert walk_to(planner, (0, 2), wall=SHORT_CUT[1:]) == [(0, 0), *[(0, 1)] * 6, *U]
    assert route(planner, (0, 0), (0, 2)) == SHORT_CUT


def test_a_failure_also_counts_against_the_moves_beside_it():
    """Landmark 1 stands for both sides of a wall. The way round it passes landmark 5."""
    graph = LandmarkGraph(PLANE)
    graph.lay(np.zeros((6, 2)), 1)
    edges = np.array([(0, 1), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (0, 5), (5, 4)]).T
    lengths = np.tile([1.0, 1, 1, 1, 1, 2, 9, 9], 2)
    graph.join(np.hstack([edges, edges[::-1]]), lengths, np.ones(16), penalty=100)
    assert graph.path(1, 4, 9) == [2, 4]
    assert graph.path(1, 4, 9, failed=((1, 2),)) == [0, 5, 4]


def test_an_untried_move_is_used_only_if_there_is_no_other_path():
    apart = [(0, 0), (1, 0)], [(2, 0), (3, 0)]
    assert route(planner_after(*apart), (0, 0), (3, 0)) == apart[0]
    assert route(planner_after(*apart, guesses=True), (0, 0), (3, 0)) == [*apart[0], *apart[1]]
    hook = [(0, 0), (1, 0), (2, 0), (2, 1), (1, 1), (0, 1)]
    assert route(planner_after(hook, guesses=True), (0, 0), (0, 1)) == hook


def test_subgoals_follow_a_travelled_path_in_either_direction():
    planner = planner_after(U)
    assert route(planner, (0, 2), (0, 0)) == U[::-1]
    assert decide(planner, (0.1, 0), (0, 2))[0] == (2, 0)
    assert decide(planner, (1, 2), (0.25, 2))[0] == (0.25, 2)


def test_a_goal_off_the_graph_is_approached_from_the_nearest_landmark_within_reach():
    assert route(planner_after(U[:3], [(5, 0), (6, 0)]), (0, 0), (6, 0)) == U[:3]


def test_an_edge_that_keeps_failing_is_dropped_until_it_is_travelled_again():
    planner = planner_after(U, SHORT_CUT, patience=4, max_failures=2, frontier=0, wander=0)
    carry = {}
    assert route(planner, (0, 0), (0, 2)) == SHORT_CUT
    for _ in range(9):  # the lane stays where it is
        _, decision = decide(planner, (0, 0), (0, 2), carry, training=True)
        stay = hrl.Batch(
            seen((0, 0)), None, None, np.zeros(1), seen((0, 0)), *[None] * 5, extras=decision.extras
        )
        planner.observe(stay)
    planner.replan()
    assert route(planner, (0, 0), (0, 2)) == U
    assert route(planner, (0, 2), (0, 0)) == SHORT_CUT[::-1]
    planner.landmarks.walk(seen((0, 0)), seen((0, 1)), 0.5)
    planner.replan()
    assert route(planner, (0, 0), (0, 2)) == SHORT_CUT


def test_training_heads_for_little_visited_landmarks():
    planner = planner_after(U, *[U[:-2]] * 30, U[1::-1] * 30, frontier=1, wander=0)
    assert (targets_of(planner, (0, 0)) == (0, 2)).all(1).sum() > 45


def targets_of(planner, position):
    carries = [{} for _ in range(50)]
    for carry in carries:
        decide(planner, position, (1, 0), carry, training=True)
    return np.concatenate([carry["target"] for carry in carries])


def test_depth_first_prefers_the_nearer_end_of_a_corridor_even_if_it_has_waited_there():
    line = [(x, 0) for x in range(12)]
    walks = line, line[::-1], *[line[2:-2], line[-3:1:-1]] * 30, [line[0]] * 500
    for depth_first, end in ((False, 11), (True, 0)):
        planner = planner_after(*walks, frontier=1, wander=0, depth_first=depth_first)
        assert (abs(targets_of(planner, (2, 0))[:, 0] - end) <= 1).mean() > 0.75


def test_depth_first_wanders_on_from_a_new_place_and_away_from_known_ones():
    planner = planner_after([(x, 0) for x in range(12)], frontier=1, wander=0, depth_first=True)
    assert (targets_of(planner, (12, 0))[:, 0] > 12).mean() > 0.8


def test_depth_first_keeps_a_far_target_while_it_makes_progress():
    line, carry = [(x, 0) for x in range(30)], {}
    planner = planner_after(
        line, *[line[:-2]] * 99, frontier=1, wander=0, depth_first=True, patience=2
    )
    for place in line[:20]:
        decide(planner, place, (1, 0), carry, training=True)
        assert carry["left"] == 7 and carry["target"][0, 0] >= 28


def test_edges_from_the_critic_cost_the_steps_that_it_expects(monkeypatch):
    planner = planner_after(U, SHORT_CUT, edges="critic", link={"reward": "sparse"})

    def value(inputs):  # three misses, or never where the move starts at (0, 1)
        walled = (inputs[:, :2] == torch.tensor([0, 1])).all(1)
        return torch.where(walled, -10.0, -(1 + 0.9 + 0.81))

    monkeypatch.setattr(planner.valuer, "value", value)
    planner.replan()
    assert route(planner, (0, 0), (0, 2)) == U
    (here,), (there,) = planner.graph.ends(np.array([[0, 0]]), np.array([[0, 2]]))
    assert planner.graph.costs(there)[here] == pytest.approx(6 * 4, abs=1e-3)


@given(st.integers(2, 30), st.integers(0, 100))
def test_landmarks_stay_bounded_apart_and_connected(limit, seed):
    walk = np.random.default_rng(seed).normal(0, 0.3, (200, 2)).cumsum(0)
    marks = Landmarks(limit, PLANE)
    for start in range(0, 190, 10):
        marks.walk(seen(*walk[start : start + 10]), seen(*walk[start + 1 : start + 11]), 0.2)
        assert len(marks) <= limit
    assert marks.visits.sum() == 190
    assert (pdist(marks.points) > marks.spacing).all()
    assert cdist(walk[:190], marks.points).min(1).max() < 3 * marks.spacing
    assert connected_components(marks.travelled)[0] == 1


@pytest.mark.parametrize("at_once", [1, 3, 100])
def test_a_straight_walk_gives_a_chain(at_once):
    walk, marks = [(0.11 * x, 0) for x in range(101)], Landmarks(100, PLANE)
    for first in range(0, 100, at_once):
        moves = walk[first : first + at_once + 1]
        marks.walk(seen(*moves[:-1]), seen(*moves[1:]), 0.5)
    order = marks.points[:, 0].argsort()
    assert len(order) > 10
    assert (np.triu(marks.travelled[np.ix_(order, order)] > 0, 1) == np.eye(len(order), k=1)).all()


@given(st.integers(0, 100))
def test_shortest_paths_agree_with_floyd_and_warshall(seed):
    rng = np.random.default_rng(seed)
    edges = rng.uniform(1, 5, (8, 8)) * (rng.random((8, 8)) < 0.3)
    best = np.where(edges > 0, edges, np.inf)
    np.fill_diagonal(best, 0)
    for k in range(8):
        best = np.minimum(best, best[:, [k]] + best[[k]])
    graph, pairs = LandmarkGraph(PLANE), np.nonzero(edges)
    graph.lay(np.zeros((8, 2)), 1)
    graph.join(np.array(pairs), edges[pairs], np.ones(len(pairs[0])), penalty=1)
    assert np.transpose([graph.costs(end) for end in range(8)]) == pytest.approx(best, rel=1e-5)
    assert (np.array([graph.reachable(here) for here in range(8)]) == np.isfinite(best)).all()
    for a, b in zip(*np.nonzero(np.isfinite(best)), strict=True):
        path = [a, *graph.path(a, b, 8)]
        assert edges[path[:-1], path[1:]].sum() == pytest.approx(best[a, b])
