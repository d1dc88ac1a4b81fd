"""Other people's datasets are read as their makers read them."""

import json
import sys
import warnings
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv

import hrl
from hrl.config.resolve import resolve
from hrl.data.formats import legacy, tables
from hrl.envs.make import make_env
from hrl.training.env_factory import EnvFactory
from tests.data.test_formats import minari_home, need_ogbench  # noqa: F401
from tests.support.envs import Point
from tests.support.tools import IDLE, POINT, collect, stored_rows, train

PENDULUM = "Pendulum-v1"


def marked(count, *rows):
    return np.isin(np.arange(count), rows)


def ends_of(data):
    return list(zip(data.lengths.tolist(), data.terminated.tolist(), strict=True))


def counting(**given):
    """Twenty steps, with each flag set on the given rows."""
    seen = np.arange(21.0)[:, None] + np.zeros(3)
    table = {"observations": seen[:-1], "next_observations": seen[1:], "rewards": np.zeros(20)}
    return table | {"actions": np.zeros((20, 1))} | {k: marked(20, *x) for k, x in given.items()}


@pytest.mark.parametrize(
    "given",
    [
        {"dones": [9, 19], "timeouts": [9]},
        {"done": [9, 19], "terminated": [19], "truncated": [9]},
        {"done": [9, 19], "terminations": [19]},
        {"Terminateds": [19], "Truncateds": [9, 19]},
        {"termination": [19], "truncation": [9]},
        {"terminals": [19], "dones": [9, 19]},
        {"terminals": [9, 19], "time_outs": [9]},
        {"dones": [9, 19], "infos/TimeLimit.truncated": [9]},
        {"dones_float": [9, 19], "masks": range(19)},
        {"dones": [9, 19], "discounts": range(19)},
        {"not_done": range(19), "timeout": [9]},
        {"is_first": [0, 10], "is_last": [9, 19], "is_terminal": [19]},
        {"episode_starts": [0, 10], "terminal": [19]},
    ],
    ids=" ".join,
)
def test_a_time_out_is_a_cut_in_every_spelling(given):
    assert ends_of(hrl.load_dataset(counting(**given))) == [(10, False), (10, True)]


def test_a_jump_between_map_coordinates_ends_an_episode():
    table = counting()
    for key in ("observations", "next_observations"):
        table[key] = 5_400_000 + table[key] + 5 * (np.arange(20) >= 10)[:, None]
    data = hrl.load_dataset(table)
    assert data.lengths.tolist() == [10, 10] and data.observations[1, 0] == 5_400_001


def d4rl(terminals, timeouts, resets, width=3, actions=1):
    """A walk of 30 small steps, which starts anew after each row in `resets`."""
    rng = np.random.default_rng(0)
    moves = rng.normal(0, 0.1, (30, width)) + 5 * marked(30, *(x + 1 for x in resets))[:, None]
    table = {
        "observations": np.cumsum(moves, 0).astype(np.float32),
        "actions": rng.uniform(-1, 1, (30, actions)).astype(np.float32),
        "rewards": marked(30, *terminals).astype(np.float32),
        "terminals": marked(30, *terminals),
        "timeouts": marked(30, *timeouts),
        "infos/goal": np.ones((30, 2)),
    }
    with h5py.File("d4rl.hdf5", "w") as file:
        file.update(table)
    return table


def q_learning_rows(table):
    """D4RL's `qlearning_dataset` pairs each row with the next, and drops those that time out."""
    return np.flatnonzero(~table["timeouts"][:-1])


def replay_of(path, env=PENDULUM, **settings):
    training = collect({"learner": IDLE}, env, dataset=path, **settings)
    return stored_rows(training.agent.level)


ANT = {"terminals": [5, 6, 7, 8, 17, 18, 19], "timeouts": [9, 19, 29], "resets": [9, 19]}


@pytest.mark.parametrize(
    "case",
    [
        {"terminals": [4, 19, 22], "timeouts": [14, 19, 29], "resets": [4, 14, 19, 22]},
        {"terminals": [4, 5, 6, 20], "timeouts": [14, 29], "resets": [4, 5, 6, 14, 20]},
        ANT,
    ],
    ids=["falls", "episodes of one step", "ant maze"],
)
def test_replay_holds_the_transitions_of_d4rls_q_learning_dataset(case):
    table = d4rl(**case)
    rows, ours = q_learning_rows(table), replay_of("d4rl.hdf5")
    assert np.array_equal(ours.observation.state, table["observations"][rows])
    assert np.array_equal(ours.reward, table["rewards"][rows])
    assert np.array_equal(ours.terminated, table["terminals"][rows])
    real = ~np.isin(rows, case["resets"])  # else D4RL shows the next episode's start
    assert np.array_equal(ours.next_observation.state[real], table["observations"][rows + 1][real])


def test_d4rls_episodes_are_those_of_its_sequence_dataset():
    table = d4rl(terminals=[4, 22], timeouts=[14, 29], resets=[4, 14, 22])
    data = hrl.load_dataset("d4rl.hdf5")
    ends = np.flatnonzero(table["terminals"] | table["timeouts"]) + 1
    for index, theirs in enumerate(np.split(table["observations"], ends[:-1])):
        assert np.array_equal(data.episode(index).observations[: len(theirs)], theirs)
    assert ends_of(data) == [(5, True), (9, False), (8, True), (6, False)]


def test_an_ant_mazes_episodes_end_at_time_outs_unless_the_flag_is_gymnasiums(caplog):
    table = d4rl(**ANT)
    assert ends_of(hrl.load_dataset("d4rl.hdf5")) == [(9, False)] * 3
    assert "count as steps at the goal" in caplog.text
    rows = q_learning_rows(table)
    paired = {key: table[key][rows] for key in ("observations", "actions", "rewards", "terminals")}
    paired["next_observations"] = table["observations"][rows + 1]
    assert ends_of(hrl.load_dataset(paired)) == [(9, False)] * 3
    table["terminated"] = table.pop("terminals")
    assert hrl.load_dataset(table).lengths.tolist() == [6, 1, 1, 1, 8, 1, 1, 9]


def limited(path, limit):
    return replay_of(str(path), env_kwargs={"max_episode_steps": limit})


def test_episodes_that_missing_time_outs_may_have_joined_are_refused():
    table = d4rl(terminals=[4, 29], timeouts=[], resets=[4, 14])
    np.savez("old.npz", **{key: x for key, x in table.items() if key != "timeouts"})
    assert limited("old.npz", 30).terminated.sum() == 2
    with pytest.raises(hrl.InputError, match="has no `timeouts`, and an episode of 25 steps"):
        limited("old.npz", 10)


@pytest.mark.parametrize("format", [None, "hrl", "d4rl", "ogbench", "arrays", "minari"])
@pytest.mark.parametrize("has_next", [True, False])
def test_a_done_at_the_envs_time_limit_is_a_cut_even_after_conversion(format, has_next):
    table = counting(dones=[7, 11, 19])
    np.savez("done.npz", **{key: x for key, x in table.items() if has_next or "next" not in key})
    rows = limited(hrl.save_dataset("done.npz", "copy", format) if format else "done.npz", 8)
    before = rows.observation.state[:, 0]
    assert before.tolist() == [x for x in range(20) if has_next or x not in (7, 19)]
    assert before[rows.terminated].tolist() == [11] and rows.cut.sum() == 3
    assert (rows.next_observation.state[:, 0] == before + 1)[~rows.terminated].all()


@pytest.mark.parametrize(("flag", "count"), [("terminals", 0), ("is_last", 0), ("terminated", 2)])
def test_only_gymnasiums_flag_terminates_at_the_time_limit(flag, count):
    np.savez("data.npz", **counting(**{flag: [9, 19]}))
    assert limited("data.npz", 10).terminated.sum() == count


def test_a_wrapper_declares_the_time_limit_of_an_env_with_no_spec():
    def make():
        return gymnasium.wrappers.TimeLimit(PendulumEnv(), 5)

    np.savez("done.npz", **counting(dones=[4, 9, 14, 19]))
    assert not replay_of("done.npz", make).terminated.any()


def test_dones_at_one_length_are_refused_when_no_time_limit_explains_them():
    np.savez("done.npz", **counting(dones=[4, 9, 14, 19]))
    with pytest.raises(hrl.InputError, match=r"after exactly 5 steps.*Add an array `timeouts`"):
        train("bc", None, 2, dataset="done.npz")


def test_terminal_flags_in_runs_are_refused_without_time_outs():
    table = d4rl(**ANT)
    with pytest.raises(hrl.InputError, match="only mark steps at a goal, add `timeouts`"):
        hrl.load_dataset({key: x for key, x in table.items() if key != "timeouts"})


def test_rewards_of_another_goal_reward_are_refused_where_they_would_be_relabelled():
    data = hrl.load_dataset(hrl.collect("random", POINT, out="own.h5", episodes=5))
    sparse, seen = data.rewards, data.observations
    gaps = np.linalg.norm(seen["achieved_goal"] - seen["desired_goal"], axis=1)
    data.rewards = -np.delete(gaps, np.cumsum(data.lengths + 1) - data.lengths - 1)
    dense = str(hrl.save_dataset(data, "dense.h5"))
    with pytest.raises(hrl.InputError, match="depends on the distance to the goal"):
        train("gciql", POINT, 2, dataset=dense)
    assert train("gcbc", POINT, 2, "cloned", dataset=dense).step == 2
    data.rewards = sparse - np.square(data.actions).sum(1)
    assert (
        train("gciql", POINT, 2, "cost", dataset=str(hrl.save_dataset(data, "cost.h5"))).step == 2
    )


def test_an_ant_maze_of_d4rl_fits_that_of_ogbench():
    need_ogbench()
    table = d4rl(**ANT, width=29, actions=8)
    ours = replay_of("d4rl.hdf5", "antmaze-medium-v0")
    assert np.array_equal(ours.goal[0], table["observations"][9])


def as_point(data):
    place = data.observations[:, :2]
    goal = data.infos["goal"]
    data.observations = {"observation": place, "achieved_goal": place, "desired_goal": goal}
    return data


def test_a_transform_maps_observations_onto_the_env(hrl_main):
    table, name = d4rl(**ANT, actions=2), f"{__name__}:as_point"
    with pytest.raises(hrl.InputError, match=r"make the data fit with data\.transform"):
        replay_of("d4rl.hdf5", POINT)
    ours = replay_of("d4rl.hdf5", POINT, data={"transform": name})
    assert np.array_equal(ours.observation.achieved_goal[:9], table["observations"][:9, :2])
    assert np.flatnonzero(ours.terminated).tolist() == [5, 6, 7, 8, 16, 17]
    assert not ours.failed.any()
    assert hrl_main("data", "info", "d4rl.hdf5", "--env", POINT, f"data.transform={name}")[0] == 0
    for wrong, message in {
        "builtins:len": "must return an hrl.Dataset",
        "os:chdir": "failed",
    }.items():
        with pytest.raises(hrl.InputError, match=message):
            replay_of("d4rl.hdf5", POINT, data={"transform": wrong})


def test_a_run_resumes_unless_its_dataset_was_misread(monkeypatch):
    np.savez("right.npz", **counting(terminals=[19], timeouts=[9]))
    np.savez("misread.npz", **counting(dones=[9, 19], timeouts=[9]))
    with monkeypatch.context() as earlier:
        earlier.setattr(legacy, "misreading", lambda *_: "")
        for name in ("right", "misread"):
            train("bc", PENDULUM, 2, name, dataset=f"{name}.npz", eval__every=0)
    assert train("bc", PENDULUM, 4, "right", dataset="right.npz", eval__every=0).step == 4
    with pytest.raises(hrl.InputError, match="episodes that were cut counted as terminated"):
        train("bc", PENDULUM, 4, "misread", dataset="misread.npz", eval__every=0)


def test_a_run_that_took_time_outs_for_terminations_resumes_with_them_cut(monkeypatch):
    np.savez("dones.npz", **counting(dones=[9, 19]))
    limit = [{"type": "TimeLimit", "max_episode_steps": 10}]
    settings = {"dataset": "dones.npz", "wrappers": limit}
    with monkeypatch.context() as earlier:
        earlier.setattr("hrl.training.dataset.apply_time_limit", lambda stream, _: stream)
        assert replay_of("dones.npz", wrappers=limit).terminated.sum() == 2
        train("bc", PENDULUM, 2, eval__every=0, **settings)
    assert train("bc", PENDULUM, 4, eval__every=0, **settings).step == 4
    assert not replay_of("dones.npz", wrappers=limit).terminated.any()


def ogbench_file(places):
    """Three episodes of four steps."""
    actions, terminals = np.linspace(-1, 1, 30).reshape(15, 2), marked(15, 4, 9, 14)
    for name in ("maze.npz", "maze-val.npz"):
        np.savez(name, observations=places, actions=actions, terminals=terminals, qpos=places)
    return "maze.npz"


@pytest.mark.parametrize("add_info", [False, True])
@pytest.mark.parametrize("compact", [False, True])
def test_what_ogbench_loads_has_the_transitions_of_its_file(compact, add_info, caplog):
    ogbench, path = need_ogbench(), ogbench_file(np.arange(30.0).reshape(15, 2))
    theirs = ogbench.load_dataset(path)
    loaded = ogbench.load_dataset(path, compact_dataset=compact, add_info=add_info)
    np.savez("again.npz", **loaded)
    for source in (loaded, "again.npz", dict(np.load(path))):
        assert ends_of(data := hrl.load_dataset(source)) == [(4, False)] * 3
        for key in ("observations", "actions", "next_observations"):
            assert tables.to_table(data)[key] == pytest.approx(theirs[key])
    assert not caplog.text


@pytest.mark.parametrize("compact", [False, True])
def test_single_task_data_keeps_its_rewards_and_masks(compact):
    ogbench = need_ogbench()
    env = ogbench.make_env_and_datasets("pointmaze-medium-navigate-singletask-v0", env_only=True)
    env.reset()
    path = ogbench_file(env.unwrapped.cur_goal_xy + 3.0 * ~marked(15, 2, 3, 4, 6)[:, None])
    theirs, loaded = (
        ogbench.make_env_and_datasets(
            "pointmaze-medium-navigate-singletask-v0", dataset_path=path, dataset_only=True,
            cur_env=env, compact_dataset=form,
        )[0]
        for form in (False, compact)
    )  # fmt: skip
    np.savez("task.npz", **loaded)
    ours = replay_of("task.npz", "pointmaze-medium-singletask-v0")
    assert np.array_equal(ours.reward, theirs["rewards"]) and ours.terminated.sum() == 3
    assert np.array_equal(ours.terminated, theirs["masks"] == 0)
    assert np.array_equal(ours.cut, theirs["terminals"])
    assert np.array_equal(ours.next_observation.state, theirs["next_observations"])


def test_a_cube_env_repeats_under_a_seed():
    need_ogbench()
    env = make_env("cube-single-v0")

    def episode(seed):
        first, info = env.reset(seed=seed)
        return np.stack([first, info["goal"], env.step(np.full(5, 0.5))[0]])

    first, other, again = map(episode, (0, 1, 0))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


class OnAMap(Point):
    def observe(self):
        return {key: 5_400_000 + x for key, x in super().observe().items()}


def test_map_coordinates_keep_their_precision_in_replay_and_out_of_it():
    data = hrl.load_dataset(hrl.collect("random", OnAMap, out="map.h5", episodes=1))
    ours = replay_of("map.h5", OnAMap)
    assert np.array_equal(ours.observation.achieved_goal, data.observations["achieved_goal"][:-1])
    places = hrl.load_dataset(train("her", OnAMap, 8).path).observations["achieved_goal"]
    assert places.dtype == np.float64 and (places != places.astype(np.float32)).any()


def test_powderworlds_channels_come_last():
    need_ogbench()
    settings = {"reset_options": {"task_id": 1}, "env_kwargs": {"max_episode_steps": 2}}
    training = collect({"policy": "random"}, "powderworld-easy-v0", **settings)
    layout, seen = training.agent.level.spec.goal, np.random.default_rng(0).bytes(32 * 32 * 6)
    seen = np.frombuffer(seen, np.uint8).reshape(32, 32, 6)
    assert np.array_equal(layout.images(layout.pack([seen]))[0][0], seen.transpose(2, 0, 1))


class Mission(gymnasium.Env):
    observation_space = spaces.Dict(place=spaces.Box(-1, 1, (2,)), mission=spaces.Text(9))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return {"place": np.zeros(2, np.float32), "mission": "go"}, {}

    def step(self, action):
        return self.reset()[0], 0.0, False, True, {}


def by_minari(env, eval_env=None, **spaces):
    seen = [env.reset(seed=0)[0], env.step(action := env.action_space.sample())[0]]
    if isinstance(seen[0], dict):
        seen = {key: [x[key] for x in seen] for key in seen[0]}
    episode = minari.data_collector.EpisodeBuffer(
        observations=seen, actions=[action], rewards=[0], terminations=[False], truncations=[True]
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return minari.create_dataset_from_buffers(
            "theirs-v0", [episode], env=env if env.spec else None, eval_env=eval_env, **spaces
        )


@pytest.mark.usefixtures("minari_home")
def test_minaris_specs_are_the_default_envs(caplog):
    def made(**kwargs):
        return gymnasium.wrappers.TimeAwareObservation(gymnasium.make(PENDULUM, **kwargs))

    theirs = by_minari(made(g=5.0, max_episode_steps=7), made(g=2.0, max_episode_steps=7))
    result = train("bc", None, 2, dataset="theirs-v0")
    config = resolve(result.path / "config.yaml")
    for is_eval, factory in enumerate((EnvFactory.for_training, EnvFactory.for_evaluation)):
        ours = factory(config).make()
        recovered = theirs.recover_environment(eval_env=is_eval)
        assert ours.unwrapped.g == recovered.unwrapped.g
        assert ours.observation_space == recovered.observation_space
    assert result.evaluations[-1]["eval/length"] == 7

    own = resolve("bc", ["dataset=theirs-v0", "env_kwargs={g: 1, max_episode_steps: 9}"])
    assert own.env_kwargs == {"g": 1, "max_episode_steps": 9}
    assert EnvFactory.for_evaluation(own).kwargs == {"g": 2, "max_episode_steps": 9}
    assert not resolve("bc", ["dataset=theirs-v0", "eval.env=null"]).eval.env_kwargs
    assert not resolve("bc", ["dataset=theirs-v0"], env=POINT).eval.env_kwargs
    assert resolve("bc", ["dataset=theirs-v0"], env=PENDULUM).env_kwargs == {}
    assert "recorded with other values of g, max_episode_steps" in caplog.text


@pytest.mark.usefixtures("minari_home")
def test_an_evaluation_spec_does_not_inherit_the_training_envs_arguments():
    by_minari(gymnasium.make(PENDULUM, g=5.0), gymnasium.make(PENDULUM))
    assert EnvFactory.for_evaluation(resolve("bc", ["dataset=theirs-v0"])).make().unwrapped.g == 10


WRAPPER = {"name": "Mine", "entry_point": "stranger:Mine", "kwargs": {}}


@pytest.mark.parametrize("key", ["env_spec", "eval_env_spec"])
@pytest.mark.parametrize(
    "change",
    [
        {"id": "Mine-v0", "entry_point": "stranger:Mine"},
        {"id": "stranger:Mine-v0"},
        {"entry_point": "stranger:Mine"},
        {"additional_wrappers": [WRAPPER]},
    ],
)
def test_code_that_a_spec_names_is_not_imported(minari_home, key, change):  # noqa: F811
    by_minari(gymnasium.make(PENDULUM), gymnasium.make(PENDULUM))
    Path("stranger.py").write_text("class Mine: ...")
    about = json.loads((path := minari_home / "theirs-v0/data/metadata.json").read_text())
    path.write_text(json.dumps(about | {key: json.dumps(json.loads(about[key]) | change)}))
    with pytest.raises(hrl.InputError, match=r"code is never run|other wrappers"):
        resolve("bc", ["dataset=theirs-v0"])
    assert resolve("bc", ["dataset=theirs-v0"], env=PENDULUM).env == PENDULUM
    assert "stranger" not in sys.modules


@pytest.mark.usefixtures("minari_home")
def test_a_text_key_is_kept_and_need_not_be_an_input():
    env = Mission()
    by_minari(env, observation_space=env.observation_space, action_space=env.action_space)
    assert set(hrl.load_dataset("theirs-v0").observations["mission"]) == {"go"}
    settings = {"dataset": "theirs-v0", "task.inputs": ["place"]}
    assert train("bc", Mission, 2, **settings).step == 2
    for out in ("own.h5", "own-v0"):
        hrl.collect("random", Mission, out=out, episodes=1, overrides={"task.inputs": ["place"]})
        assert set(hrl.load_dataset(out).observations["mission"]) == {"go"}
