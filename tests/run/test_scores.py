"""Reported scores are the ones that the user means, and a run keeps its warnings."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import gymnasium
import imageio.v3 as iio
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import hrl
from hrl.core.device import repeatable_cudnn
from hrl.core.warning_log import read_warnings
from hrl.evaluation import episodes
from hrl.tools.video.film import MIN_SECONDS, VideoRequest, write_videos
from tests.support.tools import same, train, weights

CLIP = {"type": "ClipReward", "min_reward": -1, "max_reward": 1}


class Game(gymnasium.Env):
    """Gives 10 on each of `length` steps, and succeeds on the last if it is `solvable`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, solvable=True, render_mode=None):
        self.length, self.solvable, self.render_mode = length, solvable, render_mode

    def reset(self, *, seed=None, options=None):
        self.taken = 0
        return np.float32([0]), {}

    def step(self, action):
        self.taken += 1
        over = self.taken == self.length
        return np.float32([self.taken]), 10.0, over, False, {"success": over and self.solvable}

    def render(self):
        return np.full((64, 64, 3), 255 * (self.taken == self.length), np.uint8)


class Shaped(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - 3, *rest


GAME = f"{__name__}:Game"


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrap", [lambda x: x, VectorWrapper], ids=["plain", "wrapped"])
def test_every_env_of_a_vector_is_scored_equally_often_and_apart(mode, wrap):
    def make():
        tasks = [lambda n=n: Game(2 + 3 * n, solvable=n == 0) for n in range(4)]
        return wrap(SyncVectorEnv(tasks, autoreset_mode=mode))

    row = train("dqn", make, 8, num_envs=4, eval__episodes=6).evaluations[-1]
    assert (row["eval/success"], row["eval/length"]) == (0.25, 6.5)
    assert [row[f"eval/env-{n}/return"] for n in range(4)] == [20, 50, 80, 110]
    assert [row[f"eval/env-{n}/success"] for n in range(4)] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (GAME, {"wrappers": [CLIP]}),
        (GAME, {"wrappers": [f"{__name__}:Shaped", "NormalizeReward"]}),
        (lambda: wrappers.ClipReward(Game(), -1, 1), {}),
        (lambda: SyncVectorEnv([lambda: wrappers.ClipReward(Game(), -1, 1)]), {}),
        (lambda: wrappers.vector.ClipReward(SyncVectorEnv([Game]), -1, 1), {}),
    ],
)
def test_reported_returns_ignore_reward_wrappers_and_training_does_not(env, settings):
    result = train("dqn", env, 20, **settings)
    assert result.evaluations[-1]["eval/return"] == result.metrics[0]["train/return"] == 50
    assert hrl.load_agent("run", overrides={"env": env}).transitions().reward[-1] != 10


def test_evaluation_can_name_its_own_wrappers():
    short = {"type": "TimeLimit", "max_episode_steps": 2}
    assert train("dqn", GAME, 5, wrappers=[short, CLIP]).evaluations[-1]["eval/return"] == 20
    assert hrl.evaluate("run", overrides={"eval.wrappers": []})["return"] == 50
    assert hrl.evaluate("run", overrides={"eval.wrappers": [CLIP]})["return"] == 5


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        (
            {"env_kwargs.length": 0, "wrappers": [{"type": "TimeLimit", "max_episode_steps": 99}]},
            99,
        ),
        ({"env_kwargs.length": 30}, 30),
        ({"env_kwargs.length": 30, "eval.max_steps": 7}, 7),
        ({"env_kwargs.length": 0}, 8),
    ],
)
def test_only_endless_episodes_are_cut_by_default(settings, length, monkeypatch):
    monkeypatch.setattr(episodes, "DEFAULT_LIMIT", 8)
    result = train("dqn", GAME, 5, **settings)
    assert result.evaluations[-1]["eval/length"] == length
    assert any("eval.max_steps" in x for x in result.warnings) == (length == 8)


def test_the_best_policy_is_scored_again_when_the_evaluation_changes():
    train("dqn", GAME, 20, eval__env_kwargs={"length": 9})
    train("dqn", GAME, 40, eval__env_kwargs={"length": 3})
    best = hrl.core.state_file.read(Path("run/best/weights.safetensors"))
    assert same(best, weights("run"))  # a tie at 30, although the old evaluation gave 90


def test_warnings_are_returned_and_stored_once():
    settings = {"agent.learner.type": "dqn", "agent.explore": "epsilon", "agent.losses": []}
    first = train("her", "hrl/BitFlip-v0", 5, **settings).warnings
    assert any("left out" in message for message in first)
    assert train("her", "hrl/BitFlip-v0", 9, **settings).warnings == first
    stored = read_warnings(Path("run"))
    assert [row["message"] for row in stored] == first
    assert [row["step"] for row in stored] == [0, 5]  # the last says that no update was made


def test_a_finished_run_has_closed_and_dropped_its_envs():
    made, closed = weakref.WeakSet(), []

    class Tracked(Game):
        def __init__(self):
            super().__init__()
            made.add(self)
            closed.append(False)
            self.number = len(closed) - 1

        def close(self):
            closed[self.number] = True

    gc.disable()
    try:
        train("dqn", Tracked, 8, num_envs=4, eval__episodes=4)
        assert all(closed) and len(made) <= 2  # the probed copies wait for the garbage collector
    finally:
        gc.enable()


def test_the_first_fetch_env_of_a_process_does_not_keep_its_callers_alive():
    script = """
import gc, weakref
from hrl.envs.make import make_env

def run():
    env = make_env("FetchReach-v4", {}, ())
    return weakref.ref(env)

made = run()
gc.collect()
assert made() is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_cudnn_is_exact_and_repeatable_only_within_a_run():
    cudnn = torch.backends.cudnn
    before = cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark
    with repeatable_cudnn(tf32=False):
        assert (cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark) == (False, True, False)
    assert (cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark) == before


class Unrepeatable(Game):
    lengths = iter(())

    def reset(self, *, seed=None, options=None):
        self.length = next(Unrepeatable.lengths, 5) if self.render_mode else 5
        return super().reset()


@pytest.mark.parametrize("lengths", [(20, 13), (6, 61)])
def test_a_clip_ends_with_its_episode_even_if_the_env_does_not_repeat(lengths):
    train("dqn", Unrepeatable, 5)
    Unrepeatable.lengths = iter(lengths)
    captions = write_videos(
        VideoRequest("run", "clip.npy", {"video.episodes": 1, "video.max_frames": 5})
    )
    frames = np.load("clip.npy")
    assert captions["clip.npy"] == f"episode 1 solved (return {10 * lengths[1]})"
    assert len(frames) <= 5 and frames[:, 0, -1, -1].tolist() == [0] * (len(frames) - 1) + [255]


def test_a_short_episode_is_slowed_down():
    train("dqn", GAME, 5, env_kwargs__length=3)
    write_videos(VideoRequest("run", "clip.mp4", {"video.episodes": 1}))
    assert iio.immeta("clip.mp4", plugin="FFMPEG")["duration"] == pytest.approx(MIN_SECONDS)
