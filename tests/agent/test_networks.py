"""Images, stacks of frames, a user's own layers, and what only the critic sees."""

from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import torch

import hrl
from hrl.core import machine
from hrl.envs.make import make_env
from tests.support.tools import (
    BITS,
    LINE,
    POINT,
    camera_shapes,
    collect,
    recorded,
    resumes_exactly,
    sample,
    shown,
    train,
)

FLICKER, PAINTED = "tests.support.more_envs:Flicker", "tests.support.more_envs:Painted"
IDLE = {"type": "dqn", "start": 10**9, "hidden": [4]}
OWN = """
import torch

class Squash(torch.nn.Sequential):
    def __init__(self, inputs):
        super().__init__(torch.nn.Linear(inputs, 7), torch.nn.Dropout(), torch.nn.Tanh())
        self.unused = torch.nn.Parameter(torch.ones(1))
        self[0].bias.requires_grad_(False)

def pooling(shape):
    return torch.nn.Sequential(torch.nn.Conv2d(shape[0], 5, 1), torch.nn.AdaptiveMaxPool2d(1))

def wrong(inputs):
    return torch.nn.Linear(inputs + 1, 3)
"""


@hypothesis.settings(max_examples=20)
@hypothesis.given(st.integers(2, 4), st.integers(30, 200), st.integers(1, 3), st.booleans())
def test_a_stack_holds_the_frames_of_its_own_episode(frames, capacity, n_step, full):
    agent = {"learner": IDLE | {"n_step": n_step}, "capacity": capacity, "full_stacks": full}
    training = collect(agent, FLICKER, 150, num_envs=2, task={"frames": frames})
    now, following = shown(training, 300)[1]
    for inputs in (now, following):
        stacks = (inputs * 255).round().view(300, frames, 16)
        names, times = stacks[..., 0], stacks[..., 1]
        assert (names == names[:, :1]).all()
        assert (times == (times[:, -1:] - torch.arange(frames).flip(0)).clamp(min=1)).all()
    assert ((now.flatten(1)[:, -1] * 255).round().min() >= frames) == full


def test_acting_sees_the_stacks_that_replay_gives_back():
    training = collect({"learner": IDLE}, FLICKER, task={"frames": 3})
    shown, replay = [], training.agent.level.replay
    for _ in range(40):
        shown.append(training.pool.observation.pixels[0])
        training.advance()
    assert (replay.observation(replay.between(0 * replay.head, replay.head)).pixels == shown).all()


def test_a_hundred_thousand_stacks_of_four_fit_in_800_megabytes():
    settings = {"task": {"frames": 4}, "env_kwargs": {"side": 84, "length": 500}}
    level = collect({"learner": IDLE, "capacity": 100_000}, FLICKER, 3, **settings).agent.level
    columns = level.replay.columns
    assert columns["pixels"].dtype == np.uint8 and len(columns["pixels"]) > 100_000
    assert 705.6e6 < sum(x.nbytes for x in columns.values()) < 800e6
    assert level.replay.bytes_for(level.spec) == pytest.approx(710e6, 0.01)


def test_a_loaded_policy_stacks_frames_as_evaluation_does():
    assert resumes_exactly("ppo", "hrl/Catch-v0", 60, 27, task__frames=3)
    policy, env = hrl.load_policy("whole"), make_env("hrl/Catch-v0")
    frames = [env.reset(seed=0)[0], env.step(0)[0]]
    for frame in frames:
        policy(frame)
    assert (policy._last[0].pixels.reshape(3, 12, 12) == [frames[0], *frames]).all()
    policy.reset()
    policy(frames[1])
    assert (policy._last[0].pixels.reshape(3, 12, 12) == frames[1]).all()


def test_gymnasiums_image_wrappers_are_named_in_the_config(monkeypatch):
    wrappers = [
        "AddRenderObservation",
        {"type": "MaxAndSkipObservation", "skip": 2},
        {"type": "ResizeObservation", "shape": [20, 30]},
        "GrayscaleObservation",
    ]
    settings = {"wrappers": wrappers, "env_kwargs": {"render_mode": "rgb_array"}}
    training = collect({"learner": IDLE}, "hrl/Catch-v0", 8, task={"frames": 2}, **settings)
    assert camera_shapes(training) == ((2, 20, 30),)
    assert training.episodes[0] == 2
    monkeypatch.setitem(machine.sys.modules, "cv2", None)
    with pytest.raises(hrl.InputError, match="`pixels` extra"):
        collect({"learner": IDLE}, "hrl/Catch-v0", **settings)


def test_with_no_shared_encoder_each_network_gets_the_merged_images_unnormalised():
    agent = {"learner": {**IDLE, "type": "ddpg"}, "normalizer": "running", "relabel": "her"}
    training = collect(agent | {"network": {"shared": False}}, PAINTED, 50)
    level, batch = training.agent.level, sample(training, 64)
    assert level.features.input_spec.images == ((2, 8, 8), (6, 6, 6))
    assert level.get("normalizer").mean.shape == (2,)
    achieved, goal = batch.next_inputs[:, 128:-2].view(64, 2, 3, 36).unbind(1)
    assert (goal.sum(2) == 1).all() and (goal[:, 0] == goal[:, 2]).all()
    assert ((achieved == goal).all((1, 2)) == (batch.reward == 0)).all() and batch.reward.max() == 0
    assert any(isinstance(x, torch.nn.Conv2d) for x in level.policy.critics.modules())


def test_stacks_pass_through_a_hierarchy():
    agent = {"learner": "dqn", "link": "option", "below": {"learner": "dqn"}}
    assert resumes_exactly({"agent": agent}, "hrl/Catch-v0", 80, 37, task__frames=2)


@pytest.mark.parametrize("preset", ["sac", "ppo-recurrent", "mlsh"])
def test_a_users_torso_learns_resumes_and_loads(preset):
    Path("own.py").write_text(OWN)
    key = "agent__below__network__torso" if preset == "mlsh" else "agent__network__torso"
    assert resumes_exactly(preset, LINE, 90, 43, **{key: "own.py:Squash"})
    policy = hrl.load_policy("whole")
    learner = list(policy._agent.levels())[-1].level.policy
    networks = [x for x in vars(learner).values() if isinstance(x, torch.nn.Module)]
    assert any(type(x).__name__ == "Squash" for net in networks for x in net.modules())
    assert policy(np.zeros(2)).shape == (2,)


@pytest.mark.parametrize(("kind", "key"), [("qrl", "goal"), ("crl", 1)])
def test_an_encoder_of_goals_alone_gets_their_waves_too(kind, key):
    agent = {"learner": kind, "relabel": "her", "network": {"octaves": 2}}
    torso = collect(agent, dataset=recorded()).agent.level.policy.encoders[key][0]
    assert torso(torch.zeros(1, 2))[0].tolist() == pytest.approx([0] * 4 + [1] * 4 + [0] * 2)


def test_octaves_put_waves_of_the_goal_inputs_in_front():
    agent = {"learner": "ddpg", "goal_inputs": ["goal"], "network": {"octaves": 2}}
    torso = collect(agent, POINT).agent.level.policy.actor[0]
    x = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    angles = np.hstack([2 * x[:, 2:], 4 * x[:, 2:]])
    expected = np.hstack([np.sin(angles), np.cos(angles), x])
    assert torso(torch.tensor(x)).numpy() == pytest.approx(expected, abs=1e-5)
    assert collect(agent, LINE).agent.level.policy.actor[0].size == 2


def test_a_loaded_level_must_keep_its_network():
    train("sac", POINT, 20, "first", agent__network__critic_only="observation")
    with pytest.raises(hrl.InputError, match=r"critic_only is \[\], but was"):
        train("sac", POINT, 20, agent__load="first")


def test_a_users_image_encoder_replaces_the_convolutions():
    Path("own.py").write_text(OWN)
    agent = {"learner": IDLE, "network": {"image_encoder": "own.py:pooling"}}
    encoder = collect(agent, "hrl/Catch-v0", task={"frames": 2}).agent.level.policy.input_encoder
    assert [tuple(x.shape) for x in encoder.parameters()][:3] == [(5, 2, 1, 1), (5,), (64, 5)]


@pytest.mark.parametrize("kind", ["sac", "td3", "ppo", "acer", "pcl"])
def test_only_the_critic_sees_its_keys(kind):
    agent = {"learner": kind, "network": {"critic_only": "observation"}}
    learner = collect(agent, POINT).agent.level.policy
    inputs = torch.zeros(3, 6)
    inputs[1, :2], inputs[2, 2:4] = torch.nan, 1
    with torch.no_grad():
        action = learner.act(hrl.PolicyInput(None, None, inputs, 0, False, None), {}).action
        value = learner.critic(inputs) if kind == "acer" else learner.value(inputs)
    assert (action[0] == action[1]).all() and (action[0] != action[2]).any()
    assert value[1].isnan() and not value[0].isnan()


@pytest.mark.parametrize(
    ("source", "env", "changes", "reason"),
    [
        ("sac", LINE, {"agent.network.memory": "gru"}, "cannot learn from sequences"),
        ("sac", LINE, {"agent.network.torso": "own.py:wrong"}, "must take 2 and then a batch"),
        ("diayn", POINT, {"agent.network.memory": "gru"}, "Move it to agent.below.network"),
        ("sac", LINE, {"agent.network.conv": [[4, 3, 1]]}, "layers for images"),
        ("ppo", FLICKER, {"agent.full_stacks": True}, "every row"),
        ("sac", LINE, {"task.frames": 4}, "stacks images"),
        ("sac", POINT, {"agent.network.critic_only": "observaton"}, "mean 'observation'"),
        ("sac", PAINTED, {"agent.network.critic_only": "observation"}, "holds an image"),
        ("ppo-recurrent", POINT, {"agent.network.critic_only": "observation"}, "share one memory"),
        ("pg", POINT, {"agent.network.critic_only": "observation"}, "no critic"),
        ("a2c", BITS, {"agent.relabel": "her"}, "only from what its own policy did"),
        ("acer", BITS, {"agent.explore": "epsilon"}, "only from what its own policy did"),
        ("ppo", LINE, {"agent.sources": "dyna"}, "only from what its own policy did"),
        ("dyna-sac", POINT, {"agent.relabel": "her"}, "goals that were never reached"),
        ("dyna-sac", PAINTED, {}, "not images"),
        ("dyna-sac", LINE, {"agent.priorities": "prioritized"}, "cannot rank"),
        ("drqn", "CartPole-v1", {"agent.sources": "dyna"}, "needs sequences"),
        ("dqn", "tests.support.more_envs:Switches", {}, "are multi-discrete. Use ppo"),
        ("dqn", BITS, {"agent.learner.replacement": False, "agent.priorities": "prioritized"},
         "with replacement"),
        ("sac", LINE, {"wrappers": ["own.py:Both"]}, "has 2 entries"),
    ],
)  # fmt: skip
def test_what_cannot_be_right_is_refused_with_the_reason(source, env, changes, reason):
    both = "import gymnasium\nclass Both(gymnasium.RewardWrapper):\n  reward = lambda _, r: [r, r]"
    Path("own.py").write_text(OWN + both)
    with pytest.raises(hrl.InputError, match=reason):
        train(source, env, **changes)
    assert not Path("run").exists()
