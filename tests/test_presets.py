"""The contract that every preset keeps."""

import imageio.v3 as iio
import numpy as np
import pytest

import hrl
from hrl import presets
from hrl.config.resolve import resolve
from hrl.core.seeds import spawn
from hrl.envs.make import make_env
from hrl.tools.video.film import VideoRequest, write_videos
from tests.support.tools import ANT, BITS, LINE, OFFLINE, POINT, recorded, same, saved_state, train

ENVS = dict.fromkeys(("dqn", "iqn", "drqn", "pg", "acer", "discrete-bcq"), "CartPole-v1") | {
    "dqn-her": BITS,
    "language-her": "BabyAI-GoToLocalS5N2-v0",
    "legged-planner": ANT,
    "object-planner": "hrl/Workbench-v0",
}
ENVS |= dict.fromkeys(("ddpg", "td3", "sac", "crossq", "xqc", "dyna-sac", "pcl"), LINE)
VARIATIONS = ("ddpg-her", "td3-her", "sac-her", "actor-critic", "a2c", "skew-fit", "mega", "crossq")
"""Each is made of the modules of other presets, or nearly."""


@pytest.mark.parametrize(
    "preset",
    [pytest.param(x, marks=[pytest.mark.slow] * (x in VARIATIONS)) for x in presets.files()],
)
def test_a_preset_trains_resumes_exactly_exports_and_records(preset, tmp_path):
    env = ENVS.get(preset, POINT)
    data, steps = ({"dataset": recorded(env)}, 30) if preset in OFFLINE else ({}, 200)
    data |= {"task__encoders__text": "words"} if preset == "language-her" else {}  # no download
    whole = train(preset, env, steps, "whole", eval__episodes=3, eval__num_envs=1, **data)
    train(preset, env, steps // 3 + 7, "parts", **data)
    early = saved_state("parts")["modules"]
    train(preset, env, steps, "parts", **data)

    final = saved_state("whole")
    learners = [path for path in final["modules"] if path.endswith("learner")]
    assert learners
    for path in learners:
        (network,) = {"q", "actor", "network"} & set(early[path])
        assert not same(early[path][network], final["modules"][path][network])
    resumed = saved_state("parts")
    assert all(same(final[part], resumed[part]) for part in ("modules", "replays", "envs"))

    policy, made, returns = hrl.load_policy("whole"), make_env(env), []
    for episode in range(3):
        observation, _ = made.reset(seed=spawn(0, "eval", episode) % 2**31)
        policy.reset()
        total, done = 0.0, False
        while not done:
            observation, reward, terminated, truncated, _ = made.step(policy(observation))
            total, done = total + reward, terminated or truncated
        returns.append(total)
    assert np.mean(returns) == pytest.approx(whole.evaluations[-1]["eval/return"], abs=1e-9)

    write_videos(VideoRequest("whole", "clip.mp4", {"video.episodes": 1}))
    assert len(iio.imread("clip.mp4", plugin="FFMPEG")) > 0


@pytest.mark.parametrize("preset", presets.files())
def test_a_resolved_config_is_its_own_source(preset):
    config = resolve(preset)
    assert resolve(config.to_data()) == config
