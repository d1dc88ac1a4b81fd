"""The graph of moves, the planner on it, and the level that it steers."""

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

import hrl
from hrl.modules.planning import latent_planner
from hrl.modules.planning.graph import LandmarkGraph
from hrl.modules.planning.stored_moves import jumps_among, rate_moves, spread_out
from hrl.tools.video.film import VideoRequest, write_videos
from tests.modules.test_learners import learner_for
from tests.modules.test_planner import PLANE, SHORT_CUT, U, decide, route, walk_to
from tests.support.maths import arrays, assert_adam_step, forward
from tests.support.tools import BITS, IDLE, POINT, collect, moment, resumes_exactly, train

AGENT = {
    "policy": {"type": "latent-planner", "spacing": 0.5},
    "link": {"type": "subgoal", "period": 1, "bounds": {"low": -9, "high": 9}},
    "below": {"learner": IDLE, "explore": ["roam"]},
}
PORTAL = [(0, 0), (-1, 0)]


@pytest.fixture(autouse=True)
def few_rows_suffice(monkeypatch):
    monkeypatch.setattr(latent_planner, "ROWS_PER_LANDMARK", 2)


def episode(walk, fails):
    places, steps = np.float32(walk), len(walk) - 1
    seen = {"observation": places, "achieved_goal": places, "desired_goal": 0 * places + 99}
    parts = {"actions": np.zeros((steps, 2)), "rewards": -np.ones(steps), "observations": seen}
    return hrl.Dataset(lengths=np.array([steps]), terminated=np.array([fails]), **parts)


def planner_on(*walks, times=10, failing=(), **settings):
    """Each walk is an episode of a dataset. Those in `failing` end in a failure."""
    episodes = [episode(walk, walk in failing) for walk in (*walks, *failing)]
    path = str(hrl.save_dataset(episodes * times, "walks.h5"))
    agent = AGENT | {"policy": AGENT["policy"] | settings}
    return collect(agent, dataset=path).agent.level.policy


def graph_of(points, moves, jumps=(), failures=(), abandoned=()):
    graph = LandmarkGraph(PLANE, indexed=True)
    graph.lay(np.float32(points), 0.5)
    steps, is_jump = np.array([*moves, *jumps]).T, np.arange(len(moves) + len(jumps)) >= len(moves)
    abandoned = np.array(abandoned, int).reshape(-1, 2).T
    graph.join(*rate_moves(graph, steps, is_jump, np.array(failures, int), abandoned), 10)
    return graph


def test_the_success_probability_of_each_move_matches_its_formula():
    points = [(0, 0), (1, 0), (1, 2), (9, 9), (9, 8), (-9, 9)]
    moves = 3 * [(0, 1)] + [(1, 0), (1, 1)] + 2 * [(1, 2)]
    graph = graph_of(points, moves, [(2, 3), (2, 4), (2, 5)], failures=[1], abandoned=[(0, 1)])
    chances = dict(zip(map(tuple, graph.edges.T.tolist()), np.exp(-graph.risk), strict=True))
    assert chances == pytest.approx(
        {
            (0, 1): 3 / 4.05,
            (1, 0): (3.05 / 4.05) ** 4 * 1 / 1.05,
            (1, 2): (3.05 / 4.05) ** 4 * 2 / 2.05,
            (2, 1): (0.05 / 3.05) ** 4 * 0.05 / 0.1,
            (2, 3): (2 / 3.05) ** 4,
            (2, 4): (2 / 3.05) ** 4,
            (2, 5): (1 / 3.05) ** 4,
        }
    )
    risk = -np.log(chances[0, 1] * chances[1, 2])
    assert graph.path(0, 2, 9) == [1, 2]
    assert graph.costs(2)[0] == pytest.approx(1 + 2 + 10 * risk)


def test_a_single_lucky_jump_is_judged_by_those_from_around_it():
    points = [(0, 0), (1, 0), (9, 9), (-9, 9)]
    graph = graph_of(points, [(0, 1)], [(0, 2), *3 * [(1, 3)]])
    (risk,) = graph.risk[graph.edges[1] == 2]
    assert np.exp(-risk) == pytest.approx((1 / 4 / 1.05) ** 4)


def test_a_one_way_passage_is_taken_forwards_and_not_backwards():
    planner = planner_on(U, U[::-1], SHORT_CUT)
    assert route(planner, (0, 0), (0, 2)) == SHORT_CUT
    assert route(planner, (0, 2), (0, 0)) == U[::-1]
    assert decide(planner, (0, 2), (0, 0))[0] == (2, 2)


def test_a_path_on_which_episodes_fail_is_avoided():
    walks, failing = (U, SHORT_CUT), [[(0, 0), (0, 1), (0, 1)]]
    assert route(planner_on(*walks, failing=failing), (0, 0), (0, 2)) == U


def test_with_no_penalty_the_shortest_path_is_taken():
    planner = planner_on(U, SHORT_CUT, failing=[[(0, 0), (0, 1), (0, 1)]], penalty=0)
    assert route(planner, (0, 0), (0, 2)) == SHORT_CUT


@pytest.mark.parametrize("exits", [[(40, 0)], [(40, 0), (0, 40)]])
def test_a_portal_is_used_only_if_it_always_leads_to_one_place(exits):
    road = [(x, 0) for x in range(41)]
    planner = planner_on(road, road, *([*PORTAL, place] for place in exits))
    assert route(planner, (0, 0), (40, 0)) == (road if exits[1:] else [*PORTAL, (40, 0)])


def test_a_goal_that_is_cut_off_is_approached_as_far_as_the_graph_goes():
    planner = planner_on([(0, 0), (1, 0), (2, 0)], [(5, 0), (6, 0)])
    assert route(planner, (0, 0), (6, 0)) == [(0, 0), (1, 0), (2, 0)]
    assert decide(planner, (2, 0), (6, 0))[0] == (6, 0)


def test_a_stalled_env_aims_for_the_very_next_landmark_and_reports_the_failure_once():
    planner, carry = planner_on(U, U[::-1], patience=2), {}
    tries = [decide(planner, (1, 0), (0, 2), carry) for _ in range(8)]
    assert [aim for aim, _ in tries[:5]] == 3 * [(2, 1)] + 2 * [(2, 0)]
    assert [bool(x.extras["stuck"][0]) for _, x in tries] == [n == 4 for n in range(8)]


def test_an_evaluation_goes_round_a_move_that_fails():
    planner = planner_on(U, U[::-1], SHORT_CUT, SHORT_CUT[::-1], hops=1, patience=2)
    assert walk_to(planner, (0, 2), wall=SHORT_CUT[1:]) == [(0, 0), *[(0, 1)] * 6, *U]


@pytest.mark.parametrize(("place", "tries"), [((0, 0), 5), ((2, 0), 4)])
def test_in_training_an_env_gives_up_on_its_path_or_beyond_the_end_of_it(place, tries):
    planner, carry = planner_on(U[:3], patience=2, frontier=0), {}
    roams = [decide(planner, place, (9, 0), carry, True)[1].extras["roam"][0] for _ in range(6)]
    assert roams == [n >= tries for n in range(6)]


def test_a_move_that_the_level_below_keeps_failing_at_becomes_risky():
    training = collect(AGENT | {"policy": AGENT["policy"] | {"spacing": 0.1}}, steps=200)
    planner, replay = training.agent.level.policy, training.agent.level.replay
    planner.rng = np.random.default_rng(0)
    planner.build()
    graph, before = planner.graph, planner.graph.risk
    here = graph.nearest(replay.read("achieved_goal", np.array([5])))[0]
    there = graph.exits(here)[0]
    replay.columns["extras/stuck"][5], replay.columns["action"][5] = True, graph.goals[there]
    planner.rng, graph.spacing = np.random.default_rng(0), 0
    planner.build()
    assert graph.edges[:, graph.risk > before].T.tolist() == [[here, there]]


def test_in_training_an_env_goes_to_the_least_visited_landmark_and_roams_from_there():
    planner, carry = planner_on(*99 * [U[:-1]], U, times=1, frontier=1, roam=3), {}
    planner.visits[planner.visits == 0] = 99
    assert not decide(planner, (0, 0), (1, 0), carry, training=True)[1].extras["roam"]
    assert carry["target"].tolist() == [[0, 2]]
    places = [(0, 2), (5, 5), (5, 5), (5, 5)]
    roams = [decide(planner, x, (1, 0), carry, True)[1].extras["roam"][0] for x in places]
    assert roams == [True, True, True, False]


def test_roam_holds_random_actions_only_where_it_is_told_to():
    roam, carry, now = collect(AGENT).agent.below.level.get("explore.0"), {}, moment(2)
    now.above = {"roam": np.array([True, False])}
    actions = np.array([roam.explore(np.zeros((2, 2)), now, carry) for _ in range(8)])
    assert not actions[:, 1].any() and len(np.unique(actions[:, 0], axis=0)) == 2
    with pytest.raises(hrl.InputError, match="says when to roam"):
        roam.explore(np.zeros((1, 2)), moment(), {})


@given(st.integers(0, 99), st.integers(2, 200), st.floats(0.01, 1))
def test_landmarks_are_spread_out_and_cover_every_point(seed, limit, least):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(300, 3))
    chosen, spacing = spread_out(points, least, limit, rng)
    assert len(chosen) <= limit and spacing >= least
    assert (pdist(points[chosen]) >= spacing).all()
    assert cdist(points, points[chosen]).min(1).max() <= spacing


def test_twenty_thousand_landmarks_keep_no_table_of_pairs(monkeypatch):
    monkeypatch.setattr("hrl.modules.planning.graph.CACHED_LANDMARKS", 20_000)
    line = np.arange(20_000)
    graph = graph_of(np.stack([line, 0 * line], 1), np.stack([line[:-1], line[1:]], 1))
    assert [graph.path(0, there, 2) for there in (1, 5, 19_999)] == [[1], [1, 2], [1, 2]]
    kept = [*vars(graph).values(), *graph._tables]
    assert sum(getattr(x, "nbytes", 0) for x in kept) < 150 * len(graph)


@pytest.mark.parametrize(("steps", "length"), [(999, 2.5), (30, 6)])
def test_a_jump_is_detected_when_it_is_short_and_rare_or_long_and_common(steps, length):
    lengths = np.tile([*np.linspace(0.5, 1, steps - 1), 1.1, length], 9)
    assert (jumps_among(lengths) == (lengths == length)).all()


def test_standing_still_does_not_make_every_step_a_jump():
    assert jumps_among(np.array([0.0] * 999 + [1] * 99 + [9])).nonzero()[0].tolist() == [1098]


def test_a_picture_of_the_graph_lays_out_a_bent_path_by_its_length():
    graph = planner_on(U).graph
    order = [graph.nearest(np.float32([x]))[0] for x in U]
    assert cdist(*2 * [graph.flat_layout()[order]])[0] == pytest.approx(range(7), abs=1e-4)


def test_weighted_cloning_minimises_the_reward_weighted_error():
    learner, batch = learner_for("weighted-bc", sharpness=0.5)
    old, centred = arrays(learner.actor), (batch.reward - batch.reward.mean()).numpy()
    weights = np.exp(0.5 * (centred / abs(centred).mean()).clip(-2, 2))

    def loss(network):
        misses = ((forward(network, batch.inputs) - batch.action.numpy()) ** 2).mean(1)
        return np.average(misses, weights=weights)

    assert learner.update(batch)["actor_loss"] == pytest.approx(loss(old), 1e-4)
    assert_adam_step(old, arrays(learner.actor), loss)


def test_resting_clones_the_median_with_an_actor_that_gives_0_at_the_goal():
    slots = {"goal_inputs": ["achieved", "difference"]}
    learner, batch = learner_for("weighted-bc", POINT, slots=slots, sharpness=0, rests=True)
    at_goal = torch.cat([batch.inputs[:, :-2], torch.zeros(len(batch.inputs), 2)], 1)
    network = arrays(learner.actor.actor)
    misses = forward(network, batch.inputs) - forward(network, at_goal) - batch.action.numpy()
    expected = np.sqrt((misses**2).mean(1)).mean()
    assert learner.update(batch)["actor_loss"] == pytest.approx(expected, 1e-4)
    assert not learner.actor(at_goal).any()


def test_awr_weights_actions_by_the_td_error_that_its_value_minimises():
    learner, batch = learner_for("awr", sharpness=0.5)
    actor, value = arrays(learner.actor), arrays(learner.state_value)
    target = batch.reward.numpy() + batch.discount.numpy() * forward(value, batch.next_inputs)[:, 0]
    errors = target - forward(value, batch.inputs)[:, 0]
    centred = errors - errors.mean()
    weights = np.exp(0.5 * (centred / abs(centred).mean()).clip(-2, 2))
    misses = ((forward(actor, batch.inputs) - batch.action.numpy()) ** 2).mean(1)

    def loss(network):
        return ((target - forward(network, batch.inputs)[:, 0]) ** 2).mean()

    assert learner.update(batch)["actor_loss"] == pytest.approx(
        np.average(misses, 0, weights), 1e-4
    )
    assert_adam_step(value, arrays(learner.state_value), loss)


@pytest.mark.parametrize("env", [BITS, "hrl/ImageMaze-v0"])
def test_the_preset_takes_discrete_actions_and_images_and_draws_its_graph(env):
    assert resumes_exactly("latent-planner", env, 90, 40)
    assert list(train("latent-planner", env, 90, "whole").path.glob("pictures/latent-planner-*"))


def test_a_video_shows_an_image_subgoal_as_that_image():
    train("latent-planner", "hrl/ImageMaze-v0", 12, env_kwargs__length=3)
    write_videos(VideoRequest("run", "clip.mp4", {"video.episodes": 1}))
    corner = iio.imread("clip.mp4", plugin="FFMPEG")[0, -180:-10, -180:-10]
    assert np.median(corner) < 100 < 150 < corner.max() and np.ptp(corner, axis=2).max() < 30


@hrl.register("test-whole")
class Whole(hrl.GoalSpace):
    """Subgoals are whole observations."""

    source = "state"


def test_over_whole_observations_the_path_to_a_place_leads_past_the_key():
    """The place x = 2 was reached only with the key, which lies at x = -2."""
    states = np.float32([(0, 0), (1, 0), (0, 0), (-1, 0), (-2, 1), (-1, 1), (0, 1), (1, 1), (2, 1)])
    places = states * np.float32([1, 0])
    seen = {"observation": states, "achieved_goal": places, "desired_goal": 0 * places + 99}
    walk = hrl.Dataset(
        observations=seen, actions=np.zeros((8, 2)), rewards=-np.ones(8), lengths=np.array([8]),
        terminated=np.array([False]),
    )  # fmt: skip
    data = str(hrl.save_dataset([walk] * 10, "walks.h5"))
    planner = collect(AGENT | {"goal_space": "test-whole"}, dataset=data).agent.level.policy
    start = hrl.Observation.zeros(planner.spec, 1)
    assert planner.route(start, np.float32([[2, 0]])).tolist() == states[2:].tolist()
    assert planner.route(start, np.float32([[1, 0]])).tolist() == states[:2].tolist()
