"""Spare cores are used by default, and change no result."""

import contextlib
import dataclasses
from pathlib import Path

import gymnasium
import pytest

import hrl
from hrl.core import machine
from hrl.envs.backends.remote import Remote
from hrl.envs.make import make_env
from hrl.run import media
from hrl.tools.video import recording
from hrl.training import block, spare_cores
from tests.support.tools import IDLE, LINE, POINT, collect, same, saved_state, train, wait_until

MAZE = "hrl/WallMaze-v0"


@pytest.fixture
def slow_envs(monkeypatch):
    monkeypatch.setattr(spare_cores, "_step_time", lambda env: 1.0)
    monkeypatch.setattr(spare_cores, "LEAST_STEPS", 0)


@pytest.mark.parametrize(
    ("preset", "env"),
    [
        ("hac", MAZE),
        pytest.param("her", "FetchPush-v4", marks=pytest.mark.slow),
        pytest.param("sac", "HalfCheetah-v5", marks=pytest.mark.slow),
        pytest.param("sac", "cube-single-v0", marks=pytest.mark.slow),
        pytest.param("dqn", "MiniGrid-DoorKey-5x5-v0", marks=pytest.mark.slow),
    ],
)
def test_results_do_not_depend_on_the_number_of_cores(preset, env, slow_envs, monkeypatch):
    monkeypatch.setattr(block, "LARGEST_SHARE", 0.5)
    made, scores, start = [], [], Remote.__init__
    monkeypatch.setattr(Remote, "__init__", lambda *x: made.append(x[3].workers) or start(*x))
    for cores in "12":
        monkeypatch.setenv("HRL_CORES", cores)
        run = train(preset, env, 240, cores, num_envs=3, eval__episodes=3, eval__max_steps=30)
        scores.append(run.evaluations[-1] | {"time": 0})
    assert made == [1, 2] and scores[0] == scores[1]
    assert all(same(saved_state("1")[x], saved_state("2")[x]) for x in ("modules", "replays"))


def test_workers_are_only_for_known_envs_with_enough_work(monkeypatch):
    def workers(name, seconds, count=8, steps=10**6, cores=4):
        monkeypatch.setattr(spare_cores, "_step_time", lambda env: seconds)
        return spare_cores.workers_for(name, make_env(name), count, steps, cores)

    assert (workers(MAZE, 1e-3), workers(MAZE, 1e-3, count=2), workers(MAZE, 1.5e-4)) == (4, 2, 2)
    assert workers(MAZE, 1e-5) == workers(MAZE, 1e-3, steps=3000) == workers(MAZE, 1, cores=0) == 0
    assert workers(POINT, 1.0) == 0


def test_no_workers_keeps_every_env_in_this_process(slow_envs, monkeypatch):
    monkeypatch.setenv("HRL_CORES", "4")
    monkeypatch.setattr(Remote, "__init__", None)
    assert train("her", MAZE, 20, num_envs=2, collect__workers=0).evaluations


@pytest.mark.parametrize("cores", [1, 2])
def test_training_goes_on_during_a_video_only_with_a_spare_core(cores, monkeypatch):
    monkeypatch.setenv("HRL_CORES", str(cores))
    trainings, ended_at, start = [], [], media.Videos.__init__
    monkeypatch.setattr(media.Videos, "__init__", lambda *x: trainings.append(x[1]) or start(*x))

    def record(policy, out, *_, in_thread=False, **__):
        before = Path(policy, "weights.safetensors").read_bytes()
        if in_thread:
            wait_until(lambda: trainings[0].step >= 30)
        assert Path(policy, "weights.safetensors").read_bytes() == before
        ended_at.append(trainings[0].step)
        return {out.name: "a caption"}

    monkeypatch.setattr(recording, "record", record)
    run = train("sac", LINE, 35, video__every=20, checkpoint__every=10)
    assert ended_at == [20 if cores == 1 else 30, 35] and not run.warnings


def test_a_wrong_number_of_cores_is_named(monkeypatch):
    monkeypatch.setenv("HRL_CORES", "two")
    with pytest.raises(hrl.InputError, match="HRL_CORES"):
        machine.cores()


def test_workers_get_the_scripts_own_registration_and_never_a_patched_class(slow_envs, monkeypatch):
    monkeypatch.setenv("HRL_CORES", "2")
    spec = dataclasses.replace(gymnasium.spec("Pendulum-v1"), id="Mine-v0", max_episode_steps=3)
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    with contextlib.closing(collect({"learner": IDLE}, "Mine-v0", 6)) as training:
        assert isinstance(training.pool.backend, Remote)
        assert training.drain_metrics()["train/length"] == 3
    monkeypatch.setattr(type(make_env("Mine-v0").unwrapped), "render", lambda self: None)
    assert not isinstance(collect({"learner": IDLE}, "Mine-v0").pool.backend, Remote)
