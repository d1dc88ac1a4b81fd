"""Datasets on disk, against each format's own library or description."""

import json
import tempfile
import warnings
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hrl
from hrl.data import dataset as datasets
from hrl.data.dataset import columns_of
from hrl.data.formats import FORMATS
from hrl.envs.make import make_env
from tests.support.tools import POINT, names_in, recorded, train


def need_ogbench():
    return pytest.importorskip("ogbench", reason="the ogbench extra needs Python 3.12 or earlier")


def made(lengths, nested=False, seed=0):
    rng, steps = np.random.default_rng(seed), sum(lengths)
    seen = rng.normal(size=(steps + len(lengths), 3)).astype(np.float32)
    return hrl.Dataset(
        {"a": seen, "b": {"c": rng.integers(5, size=len(seen))}} if nested else seen,
        rng.uniform(-1, 1, (steps, 2)), np.array(lengths), rng.random(len(lengths)) < 0.5,
        rng.normal(size=steps), {"cost": rng.random(len(seen)), "qpos": 2 * seen},
        rng.uniform(1, 2, steps), np.arange(steps) > 0 if lengths[0] > 1 else None,
    )  # fmt: skip


def assert_equal(a, b):
    a, b = columns_of(a), columns_of(b)
    assert a.keys() == b.keys()
    for key in a:
        assert np.array_equal(a[key], b[key]), key


def table(**changes):
    """Episodes of 3 steps (terminated) and of 2 (cut), as D4RL lays them out."""
    columns = {
        "observations": np.array([[0.0], [1], [2], [10], [11]]),
        "next_observations": np.array([[1.0], [2], [3], [11], [12]]),
        "actions": np.arange(5.0)[:, None] / 10,
        "rewards": np.arange(5.0),
        "terminals": np.array([0, 0, 1, 0, 0], bool),
        "timeouts": np.array([0, 0, 0, 0, 1], bool),
    }
    return {key: x for key, x in (columns | changes).items() if x is not None}


def d4rl(**changes):
    with h5py.File("d4rl.hdf5", "w") as file:
        file.update(table(**changes) | {"metadata/algorithm": "SAC"})
    return "d4rl.hdf5"


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=12)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=6), st.booleans(), st.integers(1, 9))
def test_every_format_gives_back_all_that_it_was_given(format, lengths, nested, piece):
    data = made(lengths, nested and format != "ogbench", piece)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets, "PIECE_STEPS", piece)
        assert_equal(hrl.load_dataset(hrl.save_dataset(data, f"{folder}/it's $a b", format)), data)


def test_d4rl_with_next_observations_keeps_every_step():
    data = hrl.load_dataset(d4rl(**{"infos/goal": np.arange(5.0)}))
    assert data.observations.ravel().tolist() == [0, 1, 2, 3, 10, 11, 12]
    assert data.infos["goal"].tolist() == [0, 1, 2, 2, 3, 4, 4]
    assert (data.lengths.tolist(), data.terminated.tolist()) == ([3, 2], [True, False])
    assert data.episode(-1).rewards.tolist() == [3, 4]


def test_d4rl_without_them_loses_only_the_step_before_a_time_out():
    data = hrl.load_dataset(d4rl(next_observations=None))
    assert data.observations.ravel().tolist() == [0, 1, 2, 2, 10, 11]
    assert data.rewards.tolist() == [0, 1, 2, 3]


def test_d4rl_is_written_with_its_own_keys():
    hrl.save_dataset(table(), "out.hdf5", "d4rl")
    with h5py.File("out.hdf5") as file:
        assert all(np.array_equal(file[key], values) for key, values in table().items())


@pytest.mark.parametrize(
    "flag", [{"discount": [[0.99], [1], [0], [1], [1]]}, {"Done": [0, 0, 1, 0, 0]}]
)
def test_plain_arrays_of_any_library_and_spelling(flag):
    plain = table()
    arrays = {
        "obs": torch.tensor(plain["observations"], requires_grad=True),
        "action": plain["actions"].tolist(),
        "reward": torch.tensor(plain["rewards"])[:, None],
        "next_obs": plain["next_observations"],
    }
    assert_equal(hrl.load_dataset(arrays | flag), hrl.load_dataset(plain))


def test_an_archive_may_be_stored_by_column_and_a_cut_be_unflagged(caplog):
    wide = {key: np.asfortranarray(np.tile(x, 2)) for key, x in table().items() if "obs" in key}
    np.savez("plain.npz", **table(**wide, terminals=None, timeouts=None))
    data = hrl.load_dataset("plain.npz")
    assert data.observations[:, 1].tolist() == [0, 1, 2, 3, 10, 11, 12]
    assert data.lengths.tolist() == [3, 2] and "1 episode(s) count as cut" in caplog.text


def test_ogbench_reads_our_files_and_we_read_its_own_as_it_does():
    ogbench = need_ogbench()
    data = made([4, 1, 3])
    theirs = ogbench.load_dataset(hrl.save_dataset(data, "ours.npz"), add_info=True)
    assert np.array_equal(theirs["observations"], data.observations[[0, 1, 2, 3, 5, 7, 8, 9]])
    assert np.array_equal(theirs["next_observations"], data.observations[[1, 2, 3, 4, 6, 8, 9, 10]])
    assert theirs["actions"] == pytest.approx(data.actions)
    assert np.flatnonzero(theirs["terminals"]).tolist() == [3, 4, 7]

    with np.load("ours.npz") as file:
        keys = ("observations", "actions", "terminals", "qpos")
        np.savez_compressed("theirs.npz", **{key: file[key] for key in keys})
    ours = hrl.load_dataset("theirs.npz")
    assert np.array_equal(ours.observations, data.observations) and ours.rewards is None
    assert np.array_equal(ours.actions, data.actions) and not ours.terminated.any()


@pytest.fixture
def minari_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def test_minari_opens_what_is_collected_here_and_recovers_its_env(minari_home):
    recorded("CartPole-v1", minari_home / "mine" / "pole-v0", 3)
    theirs, ours = minari.load_dataset("mine/pole-v0"), hrl.load_dataset("mine/pole-v0")
    assert (theirs.id, theirs.total_episodes, theirs.total_steps) == ("mine/pole-v0", 3, len(ours))
    assert theirs.recover_environment().spec.id == "CartPole-v1"
    assert np.array_equal(theirs[1].observations, ours.episode(1).observations)
    assert theirs[1].terminations.tolist() == [False] * (len(theirs[1]) - 1) + [True]


def by_minari(env, **changes):
    seen = [env.reset(seed=0)[0], *(env.step(np.ones(2) * x)[0] for x in (1, -1, 0))]
    episode = {
        "observations": {key: [x[key] for x in seen] for key in seen[0]},
        "actions": [np.ones(2) * x for x in (1, -1, 0)],
        "rewards": [-1.0] * 3,
        "terminations": [False] * 3,
        "truncations": [False, False, True],
        "infos": {"note": ["a"] * 4, "is_success": [False] * 3},
    }
    buffers = [minari.data_collector.EpisodeBuffer(**x) for x in (episode, episode | changes)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        minari.create_dataset_from_buffers(
            "point-v0",
            buffers,
            observation_space=env.observation_space,
            action_space=env.action_space,
        )
    return "point-v0"


def test_what_minari_stored_trains_here_by_its_id(minari_home):
    assert train("gcbc", steps=5, dataset=by_minari(make_env(POINT))).step == 5
    for path in ("point-v0", "point-v0/data", "point-v0/data/main_data.hdf5"):
        assert hrl.load_dataset(minari_home / path).infos["is_success"].shape == (8,)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": [np.ones(2)] * 2}, "episode 1: `actions` has 2 rows, but 3 rewards need 3"),
        ({"truncations": [False] * 3}, "episode 1: `truncations` does not mark its end"),
        ({"rewards": [0, np.inf, 0]}, "episode 1, step 1: `rewards` holds NaN or infinity"),
    ],
)
def test_faults_in_minari_episodes_are_named(minari_home, changes, message):
    with pytest.raises(hrl.InputError, match=message):
        hrl.load_dataset(by_minari(make_env(POINT), **changes))


def test_a_minari_dataset_never_has_its_code_run():
    about = hrl.save_dataset(made([2]), "data-v0") / "data" / "metadata.json"
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", "stranger:make").to_json()
    stored = json.loads(about.read_text()) | {"env_spec": spec}
    about.write_text(json.dumps({k: x for k, x in stored.items() if k != "action_space"}))
    with pytest.raises(hrl.InputError, match="would run the code that it names, stranger:make"):
        hrl.load_dataset("data-v0")


def test_a_minari_spec_that_reads_differently_after_minaris_edits_is_refused():
    about = hrl.save_dataset(made([2]), "data-v0") / "data" / "metadata.json"
    spec = json.loads(gymnasium.spec("Pendulum-v1").to_json()) | {'x"order_enforce': True, "y": 0}
    stored = json.loads(about.read_text()) | {"env_spec": json.dumps(spec)}
    about.write_text(json.dumps({k: x for k, x in stored.items() if k != "action_space"}))
    with pytest.raises(hrl.InputError, match="would run the code that it names"):
        hrl.load_dataset("data-v0")


def test_no_data_command_runs_code_that_a_file_names(hrl_main):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    pickled = np.array([Payload()] * 5)
    np.savez("info.npz", **table(), **{"infos/x": pickled, "extra": pickled})
    np.savez("header.npz", **table(), hrl_origin=pickled)
    np.save("plain.npy", pickled)
    Path("stranger.py").write_text("open('ran', 'w')\ndef goal(x): ...")
    policy = train(steps=10).path / "policy" / "policy.json"
    policy.write_text(policy.read_text().replace(': "achieved_goal"', ': "stranger.py:goal"'))
    assert "stranger" in policy.read_text()
    for index, source in enumerate(["info.npz", "header.npz", "plain.npy", "run"]):
        assert hrl_main("data", "info", source)[0] in (0, 2)
        assert hrl_main("data", "convert", source, f"{index}.h5")[0] in (0, 2)
    assert not Path("ran").exists()


def test_collecting_logs_its_progress_and_its_success_rate(hrl_main):
    errors = hrl_main("data", "collect", "random", "--env", POINT, "--episodes=4", "--out=a.h5")[2]
    success = json.loads(hrl_main("data", "info", "a.h5", "--json")[1])["success"]
    assert "episode 2/4" in errors and f"success {success:.2f}" in errors


NAN = np.array([[0.0], [1], [2], [10], [np.nan]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": NAN}, "episode 1, step 1: `observations` holds NaN"),
        ({"next_observations": NAN + 1}, "episode 1, step 1: `next_observations` holds NaN"),
        ({"actions": NAN}, "episode 1, step 1: `actions` holds NaN"),
        ({"rewards": np.zeros(4)}, "`rewards` has 4 rows, and the other arrays have 5"),
        ({"terminals": np.zeros(5)}, "episode 0, step 2: `next_observations` is not the next"),
        ({"terminals": np.array([0, 2, 1, 0, 0])}, "episode 0, step 1: `terminals` must be 0 or 1"),
        ({"terminals": np.zeros(5), "timeouts": None, "next_observations": None}, "marks its end"),
        ({"actions": None}, "has no array `actions`"),
        ({"next_observations": np.zeros((5, 2))}, "`next_observations` differ in shape"),
        ({"terminal": np.zeros(5)}, "has `terminals` twice"),
        ({"dones": np.zeros(5)}, "episode 0, step 2: `dones` is not set on a terminal step"),
        ({"valids": np.array([1, 0, 1, 1, 1])}, "step 1: `valids` is 0 inside an episode"),
    ],
)
def test_faults_in_a_table_are_named(changes, message):
    with pytest.raises(hrl.InputError, match=message):
        hrl.load_dataset(d4rl(**changes))


def test_broken_foreign_and_newer_files_are_named_and_nothing_is_left_or_lost(hrl_main):
    whole = hrl.save_dataset(made([300]), "whole.h5").read_bytes()
    Path("cut.h5").write_bytes(whole[: len(whole) // 2])
    Path("text.h5").write_text("observations")
    np.savez("pickled.npz", **table(actions=np.array([{}] * 5)))
    np.savez("newer.npz", **table(), hrl_format=2)
    np.savez("unended.npz", **{k: table()[k] for k in ("observations", "actions", "terminals")})
    before = names_in()
    for name, message in {
        "cut.h5": "cut short",
        "text.h5": "is no dataset",
        "pickled.npz": "`actions` must be rows of numbers",
        "newer.npz": "Upgrade hrl",
        "unended.npz": "episode 1: `terminals` does not mark its end",
        "absent.h5": "there is no dataset",
    }.items():
        status, _, errors = hrl_main("data", "convert", name, "out.h5")
        assert status == 2 and message in errors and "Traceback" not in errors
    assert "exists already" in hrl_main("data", "convert", "newer.npz", "whole.h5")[2]
    assert names_in() == before and Path("whole.h5").read_bytes() == whole


def test_datasets_join_if_they_agree():
    plain = made([2])
    plain.infos, plain.priorities, plain.masks = {}, None, None
    both = hrl.load_dataset(hrl.save_dataset([made([3]), plain], "both.h5"))
    assert both.lengths.tolist() == [3, 2] and not both.infos
    assert both.masks.tolist() == [0, 1, 1, 1, 1]
    with pytest.raises(hrl.InputError, match="episode 1: `observations` is missing"):
        hrl.save_dataset([plain, made([1], nested=True)], "unlike.h5")
    assert names_in() == ["both.h5"]
