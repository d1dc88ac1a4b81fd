import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import hrl
from hrl.envs.checks.probe import probe
from hrl.envs.config import TaskConfig
from tests.support.tools import IDLE, camera_shapes, collect, shown, train


class Still(gymnasium.Env):
    """Every pixel is half of `high`, or 4 if there is no bound."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape, dtype="float32", low=0, high=1):
        self.observation_space = spaces.Box(low, high, tuple(shape), dtype)
        self.image = np.full(shape, high / 2 if np.isfinite(high) else 4, dtype)

    def reset(self, *, seed=None, options=None):
        return self.image, {}

    def step(self, action):
        return self.image, 0.0, False, True, {}


DQN = {"learner": {**IDLE, "type": "dqn"}, "explore": ["warmup"]}


@pytest.mark.parametrize(
    ("space", "task", "images"),
    [
        (((36, 48, 12), "uint8", 0, 255), {}, ((12, 36, 48),)),
        (((12, 36, 48), "uint8", 0, 255), {}, ((12, 36, 48),)),
        (((8, 8, 12), "uint8", 0, 255), {}, ((12, 8, 8),)),
        (((12, 8, 10), "uint8", 0, 255), {"channels_last": True}, ((10, 12, 8),)),
        (((3, 24, 24),), {}, ((3, 24, 24),)),
        (((24, 32, 1), "uint16", 0, 65535), {}, ((1, 24, 32),)),
        (((24, 32), "float64", 0, np.inf), {}, ((1, 24, 32),)),
        (((4, 17), "float32", -np.inf, np.inf), {}, ()),
        (((20, 40), "float32", -1, 1), {}, ()),
        (((5, 5),), {"images": "."}, ((1, 5, 5),)),
        (((3, 24, 24),), {"images": []}, ()),
    ],
)
def test_images_and_their_channels_are_recognised(space, task, images):
    training = collect(DQN, lambda: Still(*space), task=task)
    assert camera_shapes(training) == images


@pytest.mark.parametrize(
    ("dtype", "high", "seen"), [("float32", 1, 0.5), ("uint16", 4000, 0.5), ("float32", np.inf, 1)]
)
def test_an_image_reaches_the_networks_between_zero_and_one(dtype, high, seen):
    training = collect(DQN, lambda: Still((16, 16), dtype, 0, high), 3, task={"frames": 2})
    assert shown(training)[1][0][0].flatten().tolist() == pytest.approx([seen] * 512)


def test_a_policy_that_learned_from_a_flat_array_keeps_it_flat():
    stored = probe(Still((3, 24, 24)), TaskConfig(images=())).task.contract
    assert probe(Still((3, 24, 24)), TaskConfig(), like=stored).task.contract.spec == stored.spec


def test_a_stored_policy_takes_float_images():
    policy = hrl.load_policy(train("dqn", Still, 10, env_kwargs={"shape": [16, 16]}).path)
    assert policy(np.zeros((16, 16), np.float32)) in (0, 1)
