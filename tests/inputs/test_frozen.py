"""Frozen encoders, whose features take the place of images and text."""

import functools
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import hrl
from hrl.nets import frozen
from hrl.tools.video.film import VideoRequest, write_videos
from tests.support.rooms import CAMERAS, PICTURE_GOALS, Frozen, TwoCameras, pictures
from tests.support.tools import IDLE, collect, recorded, resumes_exactly, slow, train, weights

FROZEN = "tests.support.rooms:Frozen"
SETTINGS = PICTURE_GOALS | {"task.encoders.images": FROZEN, "eval.max_steps": 2}
TASK = {"achieved_goal": "cameras", "desired_goal": "goal", "encoders": {"images": FROZEN}}


@pytest.fixture(autouse=True)
def _nothing_remembered():
    frozen._latest.clear()
    frozen.check.cache_clear()
    frozen._load.cache_clear()


def test_each_frame_is_encoded_once_and_replay_keeps_its_features():
    learner = {"type": "ddpg", "start": 2, "batch_size": 4, "hidden": [4]}
    training = collect({"learner": learner, "relabel": "her"}, CAMERAS, task=TASK)
    Frozen.seen.clear()
    for _ in range(30):
        training.advance()
    assert training.agent.level.policy.gradient_steps > 20
    assert len(Frozen.seen) == len({*Frozen.seen}) > 30
    columns = training.agent.level.replay.columns
    assert columns["achieved_goal"].shape[1] == 10 and not columns["pixels"].size


def test_a_goal_shares_the_encoder_that_is_named_for_its_camera():
    task = TASK | {"encoders": {"top": FROZEN}, "inputs": ["cameras"]}
    spec = collect({"learner": IDLE}, CAMERAS, task=task).task.contract.spec
    assert [(x.name, x.shape) for x in spec.goal.leaves] == [("side", (8, 8, 3)), ("top", (5,))]
    assert [x.name for x in (*spec.state.leaves, *spec.pixels.leaves)] == [
        "cameras.top",
        "cameras.side",
    ]


@pytest.mark.parametrize("preset", ["crl", "hiql", *slow("gciql", "qrl", "play", "latent-planner")])
def test_a_goal_conditioned_preset_takes_the_features_of_goal_pictures(preset):
    train(preset, CAMERAS, 3, dataset=recorded(CAMERAS, episodes=2), **SETTINGS)
    assert hrl.load_policy("run")(TwoCameras().reset(seed=0)[0]).shape == (2,)


def test_a_run_resumes_exactly_and_only_refers_to_its_encoder(monkeypatch):
    assert resumes_exactly("sac-her", CAMERAS, 30, 13, **SETTINGS)
    assert "192" not in str([x.shape for x in hrl.core.state.tensors_in(weights("whole"))])
    with pytest.raises(hrl.InputError, match=f"frozen encoder {FROZEN}"):
        hrl.export("whole", "policy.onnx")
    frozen.check.cache_clear()
    monkeypatch.setattr(Frozen, "forward", lambda self, images: np.ones((len(images), 5)))
    for attempt in (
        functools.partial(hrl.load_policy, "whole"),
        functools.partial(train, "sac-her", CAMERAS, 40, "whole", **SETTINGS),
    ):
        with pytest.raises(hrl.InputError, match="other features than it did"):
            attempt()


def test_an_encoder_that_a_policy_names_needs_trust():
    train("sac-her", CAMERAS, 3, **SETTINGS)
    file = Path("run/policy/policy.json")
    described = json.loads(file.read_text())
    described["contract"]["spec"]["goal"]["leaves"][0]["encoder"]["model"] = "other.py:encode"
    file.write_text(json.dumps(described))
    with pytest.raises(hrl.InputError, match=r"hrl trust"):
        hrl.load_policy("run")


def test_a_video_gives_the_policy_the_goal_pictures_and_shows_them(monkeypatch):
    train("sac-her", CAMERAS, 3, **SETTINGS)
    for key, picture in pictures([0.7, -0.7]).items():
        PIL.Image.fromarray(picture).save(f"{key}.png")
    Frozen.seen.clear()
    write_videos(
        VideoRequest("run", "clip.npy", {"video.episodes": 1}, goal=["side.png", "top.png"])
    )
    assert pictures([0.7, -0.7])["top"].tobytes() in Frozen.seen
    assert np.load("clip.npy").shape[2:] == (80, 80 + 2 * 32)
    for goal, message in {
        ("top.png",): "parts side, top",
        ("no.png",) * 2: "no.png is none",
    }.items():
        with pytest.raises(hrl.InputError, match=message):
            write_videos(VideoRequest("run", "clip.npy", goal=goal))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"encoders": {"tpo": FROZEN}}, "input key 'tpo'"),
        ({"encoders": {"text": "words"}}, "given no text"),
        ({"encoders": {"images": "words"}}, "an encoder of text"),
        ({"encoders": {"images": {"model": FROZEN, "size": 32}}}, "for pretrained models"),
        ({"frames": 2, "inputs": ["cameras"]}, "sees them one by one"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused(changes, message):
    with pytest.raises(hrl.InputError, match=message):
        collect({"learner": IDLE}, CAMERAS, task=TASK | changes)
