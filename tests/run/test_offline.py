"""Runs that start from a dataset, and the commands that make one."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hrl
from hrl.core.batch import concatenate
from hrl.envs.make import make_env
from tests.data.test_formats import assert_equal, need_ogbench
from tests.support import rings
from tests.support.tools import (
    COUNTING,
    IDLE,
    LINE,
    POINT,
    collect,
    recorded,
    resumes_exactly,
    same,
    sample,
    saved_state,
    stored_rows,
    train,
)

MAZE = "pointmaze-medium-v0"


def walk(points, **changes):
    """One episode of a point that moves along x, towards a goal at 9."""
    places = np.array([[x, 0.0] for x in points])
    seen = {"observation": places, "achieved_goal": places, "desired_goal": places * 0 + 9}
    steps = len(points) - 1
    parts = {"actions": np.zeros((steps, 2)), "rewards": -np.ones(steps), "observations": seen}
    data = hrl.Dataset(lengths=np.array([steps]), terminated=np.array([False]), **parts | changes)
    return str(hrl.save_dataset(data, "walk.h5"))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (POINT, {"env_kwargs": {"ends": True, "miss": 0, "hit": 1}}),
        (LINE, {}),
        ("Taxi-v4", {}),
        ("hrl/Catch-v0", {"task": {"frames": 3}}),
        ("hrl/BitFlip-v0", {"env_kwargs": {"bits": 3}}),
        (MAZE, {}),
    ],
)
def test_a_replay_that_is_saved_and_loaded_has_the_rows_that_it_had(env, settings):
    if env == MAZE:
        need_ogbench()
    discrete = not make_env(env).action_space.shape
    agent = {"learner": IDLE | {"type": "dqn" if discrete else "ddpg"}, "explore": "warmup"}
    config = {"agent": agent, "num_envs": 2, **settings}
    hrl.train(config, env, steps=120, out="run", wandb="off", quiet=True, overrides=UNWATCHED)
    lived = stored_rows(collect(env=env, steps=120, **config).agent.level)
    path = str(hrl.save_dataset("run", "replay.h5"))
    loaded = stored_rows(collect(env=env, dataset=path, **config).agent.level)
    for name in ("goal", "next_goal", "reward", "failed", "terminated", "action"):
        assert getattr(loaded, name) == pytest.approx(getattr(lived, name), abs=1e-6), name
    for name in ("observation", "next_observation"):
        assert same(vars(getattr(loaded, name)), vars(getattr(lived, name)))
    assert (loaded.cut >= lived.cut).all() and loaded.cut.sum() <= lived.cut.sum() + 2


UNWATCHED = {"eval.every": 0, "video.every": 0}


class Costly(make_env(POINT).__class__):
    def extra_info(self):
        return {"cost": 0.01 * self.t}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - info["cost"]


def test_saved_priorities_are_those_of_each_lanes_rows():
    train("mega", POINT, 90, num_envs=3)
    saved = saved_state("run")["modules"]["agent.priorities"]["by_error"]["array"]
    is_row = saved_state("run")["replays"]["agent"]["columns"]["is_row"]
    assert hrl.load_dataset("run").priorities == pytest.approx(saved[is_row])


def test_infos_and_priorities_of_a_wrapped_ring_are_saved_and_loaded():
    train("her", Costly, 150, agent__priorities="prioritized", agent__capacity=70)
    data = hrl.load_dataset(hrl.save_dataset("run", "replay.h5"))
    assert_equal(data, hrl.load_dataset("run"))
    assert len(data) + len(data.lengths) == 71 and len(set(data.priorities)) > 20
    assert data.episode(1).infos["cost"] == pytest.approx(0.01 * np.arange(21))
    agent = {"learner": IDLE, "priorities": "prioritized", "relabel": "her"}
    level = collect(agent, Costly, dataset="replay.h5").agent.level
    rows = stored_rows(level)
    assert level.get("priorities").by_error[rows.rows] == pytest.approx(data.priorities)
    assert rows.info["cost"] == pytest.approx(-1 - rows.reward + (rows.reward > -1), abs=1e-6)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.integers(2, 9), st.integers(0, 30))
def test_the_datasets_lane_is_never_overwritten_and_no_goal_leaves_its_episode(lengths, room, more):
    replay = hrl.Replay(room, 1, dataset_slots=sum(lengths) + len(lengths))
    for n, length in enumerate(lengths):
        steps = [rings.row([n, t], [n, t + 1], cut=t == length - 1) for t in range(length)]
        replay.extend(concatenate(steps))
    rings.episode(replay, [[-1, t] for t in range(more + 1)])
    rows = replay.draw(400, np.random.default_rng(0), dataset=True)
    here, goals = replay.read("state", rows), rings.hindsight(replay, future=1).goals(rows)
    assert len(set(rows)) == sum(lengths) and (goals[:, 0] == here[:, 0]).all()
    assert (goals[:, 1] > here[:, 1]).all()
    assert (replay.steps_left(rows) == np.take(lengths, here[:, 0].astype(int)) - here[:, 1]).all()


@pytest.mark.parametrize(
    ("past_end", "chances"), [("redraw", np.array([25, 20, 16]) / 61), ("last", [0.2, 0.16, 0.64])]
)
def test_a_geometric_goal_past_the_end_is_drawn_again_or_is_the_last(past_end, chances):
    replay = hrl.Replay(10, 1)
    rings.episode(replay, [[0, t] for t in range(4)])
    rows = replay.draw(30_000, np.random.default_rng(0))
    first = rows[replay.read("state", rows)[:, 1] == 0]
    goals = rings.hindsight(replay, future=1, geometric=0.8, past_end=past_end).goals(first)
    assert np.bincount(goals[:, 1].astype(int))[1:] / len(first) == pytest.approx(chances, abs=0.02)


def test_named_sets_have_their_own_futures():
    relabel = {"type": "her", "future": 0, "current": 1}
    relabel["sets"] = {
        "actor": {"future": 1, "offset": 3},
        "subgoal": {"future": 1, "geometric": 0.5},
    }
    below = {"learner": "hiql", "relabel": relabel, "goal_inputs": ["achieved", "goal"]}
    link = {"type": "subgoal", "period": 1, "travel": 2, "reward": "sparse", "radius": 0.1}
    agent = {"policy": "hiql-subgoal", "link": link, "below": below}
    batch = sample(collect(agent, dataset=walk(range(11))), 20_000, depth=1)
    x, actor, high = batch.inputs[:, 2], batch.sets["actor"], batch.sets["subgoal"]
    assert (batch.inputs[:, 4] == x + 1).all() and (batch.reward == 0).all()
    assert (actor.inputs[:, 4] == (x + 3).clamp(max=10)).all()
    assert (actor.next_inputs[:, 2] == x + 1).all()
    ahead = high.inputs[:, 4] - x
    chances = np.bincount(ahead[x < 5].int()) / (x < 5).sum().item()
    assert chances[1:4] == pytest.approx([0.5, 0.25, 0.125], abs=0.02)
    assert (high.next_inputs[:, 2] == x + ahead.clamp(max=2)).all()
    assert (high.waypoint_inputs[:, 4] == high.next_inputs[:, 2]).all()
    assert (high.waypoint[:, 0] == ahead.clamp(max=2) / 2).all()


def test_every_level_gets_rows_whose_commands_are_what_was_reached():
    middle = {"learner": IDLE, "link": {"type": "subgoal", "period": 2}, "below": {"learner": IDLE}}
    agent = {"learner": IDLE, "link": {"type": "subgoal", "period": 3}, "below": middle}
    top, middle, low = (
        stored_rows(x.level) for x in collect(agent, dataset=walk(range(8))).agent.levels()
    )
    assert top.extras["duration"].tolist() == [3, 3, 1] and top.reward.tolist() == [-3, -3, -1]
    assert top.action[:, 0].tolist() == [3, 6, 7]
    assert top.extras["below_first"].tolist() == [0, 2, 4]
    assert top.extras["below_count"].tolist() == [2, 2, 1]
    assert middle.goal[:, 0].tolist() == [3, 3, 6, 6, 7]
    assert middle.action[:, 0].tolist() == [2, 3, 5, 6, 7]
    assert low.goal[:, 0].tolist() == [2, 2, 3, 5, 5, 6, 7]
    assert low.reward.tolist() == [-1, 0, 0, -1, 0, 0, 0]


@pytest.mark.parametrize("relabel", [None, {"type": "her", "still_share": 0.25}])
def test_demonstrations_get_their_share_of_every_sample(relabel):
    data = {"offline_steps": 0, "share": 0.25}
    training = collect(
        {"learner": IDLE, "relabel": relabel}, steps=300, dataset=walk([5, 6, 7]), data=data
    )
    batch = sample(training, 400)
    assert batch.from_dataset.sum() == 100 and 10 < batch.from_dataset[:100].sum() < 40
    assert (batch.from_dataset == (batch.inputs[:, 0] >= 5)).all()


def test_an_offline_step_is_one_update_and_takes_no_env_step():
    training = collect({"learner": IDLE | {"type": "dqn"}}, COUNTING, 7, dataset=recorded(COUNTING))
    assert training.agent.trainer.updates == {"agent.learner": 7}
    assert training.agent.level.replay.written[0] == 0


@pytest.mark.parametrize("preset", ["her", "hiql", "planner", "hac", "hiro", "mega"])
def test_going_online_resumes_exactly(preset):
    assert resumes_exactly(preset, steps=60, pause=35, dataset=recorded(), data__offline_steps=10)


def test_a_finished_offline_run_goes_on_online_as_if_planned():
    online = {"dataset": recorded(), "data__offline_steps": 10, "data__share": 0.5}
    train("gciql", steps=50, out="planned", **online)
    train("gciql", steps=10, dataset="data.h5")
    assert train("gciql", steps=50, **online).metrics[-2]["train/updates"] == 10 + (40 - 4) // 4
    assert same(saved_state("run")["modules"], saved_state("planned")["modules"])
    with pytest.raises(hrl.InputError, match=r"data\.offline_steps: was 10"):
        train("gciql", steps=70, **online | {"data__offline_steps": 60})


def test_a_dataset_may_move_but_not_change_and_a_policy_does_not_need_it():
    train("gcbc", steps=5, dataset=recorded())
    Path("data.h5").rename("moved.h5")
    assert hrl.evaluate("run")["episodes"] == 2
    with pytest.raises(hrl.InputError, match="has changed since this run began"):
        train("gcbc", steps=9, dataset=recorded(out="other.h5", seed=1))
    assert train("gcbc", steps=9, dataset="moved.h5").step == 9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": np.array([[0, 0], [0, 1.5]])}, "episode 0, step 1: `actions` is 1.5, out of"),
        ({"actions": np.zeros((2, 3))}, "`actions` has 3 entries, and the env's have 2"),
        ({"observations": np.zeros((3, 2))}, "`observations/achieved_goal` is missing"),
        (
            {"observations": dict.fromkeys(("achieved_goal", "desired_goal"), np.zeros((3, 5)))},
            "`observations/achieved_goal` has shape (5,), and the env's (2,)",
        ),
    ],
)
def test_a_mismatch_with_the_env_is_named_before_any_file_is_made(hrl_main, changes, message):
    path = walk([0, 1, 2], **changes)
    for command in (
        ("train", "gcbc", f"dataset={path}", "--out", "run"),
        ("sweep", "gcbc", "--seeds=0", f"dataset={path}", "--out", "run"),
        ("data", "info", path),
    ):
        status, _, errors = hrl_main(*command, "--env", POINT)
        assert status == 2 and message in errors and not Path("run").exists()


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("bcq", {"dataset": None}, "learns from a dataset. Add dataset=PATH"),
        ("ppo", {}, "latest rollouts"),
        ("diayn", {}, "Set data.labels"),
        ("her", {"data__share": 0.5}, "this run stays offline"),
        ("gciql", {"agent__relabel": None}, "needs sets of goals"),
        ("gciql", {"agent__relabel__sets": {"actr": {}}}, "Did you mean 'actor'"),
        ("crl", {"agent__goal_inputs": ["difference"]}, "`goal` among"),
    ],
)
def test_what_cannot_work_is_refused(preset, settings, message):
    with pytest.raises(hrl.InputError, match=message):
        train(preset, **{"dataset": recorded()} | settings)


def test_collecting_records_what_the_policy_did_and_repeats(hrl_main):
    train("her", steps=30)
    for name in ("a.h5", "b.npz"):
        assert hrl_main("data", "collect", "run", "--steps", "25", "--out", name)[0] == 0
    data = hrl.load_dataset("a.h5")
    assert_equal(data, hrl.load_dataset("b.npz"))
    one = data.episode(0)
    assert one.actions == pytest.approx(hrl.load_policy("run")(one.observations)[:-1], abs=1e-6)
    found = json.loads(hrl_main("data", "info", "a.h5", "--json")[1])
    assert (found["episodes"], found["steps"], found["length"]["least"]) == (2, 25, 5)
    assert found["return"]["mean"] == data.rewards.sum() / 2


def test_noise_is_relative_to_the_bounds():
    path = hrl.collect(lambda *_: [5, 1], LINE, out="a.h5", episodes=30, noise=0.1)
    assert hrl.load_dataset(path).actions.std(0) == pytest.approx([0.5, 0.2], rel=0.1)


@pytest.mark.parametrize(
    ("script", "env"),
    [
        ("shortest-path", MAZE),
        ("shortest-path", "PointMaze_Medium-v3"),
        ("pick-and-place", "FetchPickAndPlace-v4"),
    ],
)
def test_scripts_reach_their_goals(hrl_main, script, env):
    if env == MAZE:
        need_ogbench()
    hrl.collect(script, env, out="a.h5", episodes=3, noise=0.1)
    assert json.loads(hrl_main("data", "info", "a.h5", "--json")[1])["success"] == 1
    assert "this script" in hrl_main("data", "collect", script, "--env", LINE, "--out", "b.h5")[2]


def test_ogbench_repeats_from_its_seed_alone_and_scores_as_the_env_does():
    need_ogbench()
    one, other = make_env(MAZE), make_env(f"ogbench:{MAZE}")
    np.random.seed(0)
    (seen, info), (again, _) = one.reset(seed=3), other.reset(seed=3)
    assert (seen == again).all() and np.random.random() == np.random.RandomState(0).random()
    assert (one.reset(seed=4)[0] != seen).all()
    goals = info["goal"] + np.array([[0.99, 0], [0, 1.01]])
    assert one.compute_reward(goals, info["goal"], {}).tolist() == [1, 0]


@pytest.mark.slow
def test_the_planner_crosses_a_maze_from_data_with_no_goals_or_rewards():
    need_ogbench()
    data = hrl.load_dataset(hrl.collect("navigate", MAZE, out="a.h5", episodes=15, noise=0.5))
    data.rewards, data.infos = None, {}
    settings = {"dataset": hrl.save_dataset(data, "bare.npz"), "video.every": 0, "eval.episodes": 5}
    result = hrl.train("planner", MAZE, steps=400, wandb="off", out="run", overrides=settings)
    assert result.evaluations[-1]["eval/success"] == 1
    env, policy = make_env(MAZE).env, hrl.load_policy("run")
    assert env.action_space.contains(policy(*env.reset(seed=0)))
