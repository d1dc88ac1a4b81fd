import contextlib
import itertools
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import hrl
from hrl.envs.backends import actors, remote
from hrl.envs.stacks import info_of
from tests.support.envs import Counting, Point
from tests.support.tools import (
    COUNTING,
    IDLE,
    POINT,
    collect,
    is_alive,
    resumes_exactly,
    same,
    saved_state,
    stored_rows,
    train,
    wait_until,
)  # fmt: skip

AGENT = {"learner": {**IDLE, "type": "dqn"}}
FAULTY, PROCESS = "tests.support.envs:Faulty", {"backend": "process", "workers": 2}


def assert_whole_rows(training):
    """Every row is one step of one episode."""
    rows = stored_rows(training.agent.level)
    assert len(rows) == training.step
    assert (rows.next_observation.state - rows.observation.state == [0, 1]).all()
    assert (rows.reward == 1).all()
    return rows


@pytest.mark.parametrize(
    ("preset", "env", "backend"),
    [
        ("hac", "FetchReach-v4", "process"),
        ("option-critic", "hrl/FourRooms-v0", "process"),
        pytest.param("her", POINT, "ray", marks=pytest.mark.slow),
    ],
)
def test_workers_without_overlap_train_the_same_agent_as_local_envs(preset, env, backend):
    settings = {"steps": 180, "num_envs": 3, "eval.every": 0}
    train(preset, env, out="local", **settings)
    train(
        preset,
        env,
        out="workers",
        collect={**PROCESS, "backend": backend, "overlap": False},
        **settings,
    )
    local, workers = saved_state("local"), saved_state("workers")
    assert all(same(local[part], workers[part]) for part in ("modules", "replays", "envs"))


@pytest.mark.slow
def test_an_overlapped_run_resumes_exactly_and_on_any_number_of_workers():
    assert resumes_exactly("her", num_envs=3, collect=PROCESS)
    train(steps=180, out="one", num_envs=3, collect={**PROCESS, "workers": 1})
    assert same(saved_state("whole")["modules"], saved_state("one")["modules"])


def test_updates_are_made_while_the_envs_step():
    agent = {"learner": {"type": "dqn", "start": 500, "hidden": [4], "batch_size": 2}}
    with contextlib.closing(collect(agent, COUNTING, 500, collect=PROCESS)) as training:
        in_flight = []
        training.agent.level.policy.update = lambda _: (
            in_flight.append(training.pool.in_flight) or {}
        )
        for _ in range(4):
            training.advance()
    assert in_flight == [1, 1, 1, 1]


@pytest.mark.parametrize("waiting", [{"wait_for": 1}, {"wait_seconds": 0.001}])
def test_asynchronous_envs_do_not_wait_for_the_slow_one(waiting):
    settings = {"num_envs": 2, "collect": {**PROCESS, **waiting}}
    with contextlib.closing(
        collect(AGENT, "tests.support.envs:Uneven", 200, **settings)
    ) as training:
        Path("go").touch()
        training.settle()
        assert not training.pool.in_flight
        lanes = training.agent.level.replay.lane(assert_whole_rows(training).rows)
        assert sorted(np.bincount(lanes)) == [1, training.step - 1]
        assert "cannot be repeated" in training.notices[-1]


def test_an_asynchronous_run_is_saved_and_resumed():
    settings = {"num_envs": 2, "collect": {**PROCESS, "wait_for": 1}, "checkpoint.every": 30}
    train("hac", steps=70, **settings)
    assert train("hac", steps=100, **settings).step >= 100


@pytest.mark.parametrize("how", ["die", "hang", "raise"])
def test_a_lost_worker_is_restarted_and_its_episodes_are_cut(how, caplog, monkeypatch):
    def hangs():
        pid = how == "hang" and Path("faulted").exists() and Path("faulted").read_text()
        return bool(pid) and is_alive(pid)

    clock = itertools.accumulate(iter(hangs, None))  # it stands still while the worker is well
    monkeypatch.setattr(remote, "time", SimpleNamespace(monotonic=clock.__next__))
    settings = {"num_envs": 2, "collect": {**PROCESS, "workers": 1, "hang_after": 0.1}}
    with contextlib.closing(
        collect(AGENT, FAULTY, 24, env_kwargs={"how": how}, **settings)
    ) as training:
        rows, replay = assert_whole_rows(training), training.agent.level.replay
    first = rows.rows[rows.observation.state[:, 1] == 0]
    assert replay.steps_left(first).tolist() == [2, 5, 5] * 2
    assert caplog.text.count("is restarted") == 1
    assert not is_alive(int(Path("faulted").read_text()))


def test_restarts_are_bounded_and_the_cause_is_named():
    kwargs = {"how": "raise", "always": True}
    with pytest.raises(hrl.RunError, match="fell over, after 1 restart"):
        train("dqn", FAULTY, env_kwargs=kwargs, collect={**PROCESS, "restarts": 1})


def test_no_worker_outlives_a_run_that_is_killed_even_if_it_hangs():
    line = f"train dqn --env {FAULTY} --wandb off env_kwargs.how=hang collect.backend=process"
    line += " collect.workers=1"  # on many cores, several would write the file at once
    with subprocess.Popen([sys.executable, "-m", "hrl", *line.split()]) as run:
        try:
            wait_until(lambda: Path("faulted").exists() and Path("faulted").read_text())
            assert hrl.status("runs")[0].state == "running"
        finally:
            run.kill()
    wait_until(lambda: not is_alive(int(Path("faulted").read_text())))
    assert (hrl.status("runs")[0].state, hrl.status("runs")[0].cause) == (
        "stopped",
        "its process is gone",
    )


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrapped", [False, True], ids=["reset by hand", "resets itself"])
def test_no_row_of_a_vector_env_joins_two_episodes(mode, wrapped):
    def make(num_envs):
        def one():  # under SAME_STEP, Gymnasium itself loses a last observation that is not a copy
            return gymnasium.wrappers.TransformObservation(Counting(), np.copy, None)

        env = SyncVectorEnv([one] * num_envs, autoreset_mode=mode)
        return VectorWrapper(env) if wrapped else env

    training = collect(AGENT, make, 150, num_envs=3)
    rows, replay = assert_whole_rows(training), training.agent.level.replay
    assert (replay.steps_before(rows.rows) == rows.observation.state[:, 1]).all()
    assert rows.cut.sum() > 10


@pytest.mark.parametrize("env", ["hrl/WallMaze-v0", lambda: SyncVectorEnv([Point] * 4)])
def test_hindsight_on_a_vector_env_trains_evaluates_and_resumes(env, caplog):
    train(env=env, steps=240, num_envs=4, collect__backend="vector")
    result = train(env=env, steps=300, num_envs=4, collect__backend="vector")
    assert "eval/success" in result.evaluations[-1] and "train/success" in result.metrics[0]
    assert "not exact" in caplog.text


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: Point(), {"collect": PROCESS}, "Move it to a file"),
        (lambda: gymnasium.make_vec("Pendulum-v1", 3), {}, "Set num_envs=3"),
        (POINT, {"collect.backend": "vector"}, "not a VectorEnv"),
        (POINT, {"collect.wait_for": 1}, "process or ray"),
    ],
)
def test_a_back_end_that_cannot_work_is_refused(env, settings, message):
    with pytest.raises(hrl.InputError, match=message):
        train("sac", env, **settings)


def test_a_ray_cluster_of_our_own_asks_no_metadata_server(monkeypatch):
    from ray._common.usage import usage_lib

    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise OSError

    class Ray:
        def init(self, *arguments, **options):
            usage_lib.get_cloud_from_metadata_requests()

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    before = dict(os.environ)
    actors._start(Ray())
    assert not attempts
    assert dict(os.environ) == before


def test_an_entry_of_info_that_is_for_all_envs_reaches_each():
    infos = {"time": 0.1, "cost": np.array([1, 2]), "_cost": np.array([True, False])}
    assert [info_of(infos, lane) for lane in (0, 1)] == [{"time": 0.1, "cost": 1}, {"time": 0.1}]


@pytest.mark.parametrize(
    ("how", "cause", "backends"),
    [
        ("shape", "'observation' has shape (3,), not (2,)", ["local", "vector", "process"]),
        ("key", "has no 'achieved_goal'", ["local", "vector"]),
        ("reward", "None as a reward", ["local", "vector"]),
        ("success", "NaN or no number in info['is_success']", ["local", "vector"]),
        ("exit", "called sys.exit()", ["local", "vector", "process"]),
    ],
)
def test_an_env_that_goes_wrong_in_mid_run_ends_it_with_the_cause(how, cause, backends, hrl_main):
    for backend in backends:
        env = f"tests.support.odd_envs:{'vector_that_breaks' if backend == 'vector' else 'Breaks'}"
        status, _, said = hrl_main(
            *f"train her --env {env} --steps 60 --out {backend} --wandb off num_envs=1".split(),
            *f"env_kwargs.how={how} collect.backend={backend} eval.every=0 video.every=0".split(),
        )
        assert status == 1
        assert env in said and cause in said and re.search("at step 4[01]", said)
