"""One learning image encoder for a level, and augmentation."""

import numpy as np
import pytest
import torch

import hrl
from tests.support.rooms import CAMERAS, PICTURE_GOALS, Counted, TwoCameras
from tests.support.tools import (
    IDLE,
    collect,
    recorded,
    resumes_exactly,
    same,
    sample,
    saved_state,
    slow,
    stored_rows,
    train,
)

TASK = {"achieved_goal": "cameras", "desired_goal": "goal", "radius": 1.0}
SETTINGS = PICTURE_GOALS | {"task.radius": 1.0}
COUNTED = "tests.support.rooms:Counted"


def test_a_goal_picture_gets_the_features_of_the_same_picture_from_its_camera():
    agent = {
        "learner": IDLE,
        "goal_inputs": ["goal", "difference"],
        "network": {"image_features": 4},
    }
    training = collect(agent, CAMERAS, 3, task=TASK | {"inputs": ["cameras"]})
    level = training.agent.level
    seen = stored_rows(level).observation
    observed, goal, difference = level.inputs(seen, seen.achieved_goal).chunk(3, 1)
    assert [x.name for x in level.features.encoder.cameras] == ["cameras.side", "cameras.top"]
    assert observed.shape == (3, 8) and observed.abs().min() > 0
    assert torch.allclose(observed, goal, atol=1e-5) and difference.abs().max() < 1e-5


def test_gciql_has_one_copy_of_a_keys_encoder_and_encodes_each_image_once_in_an_update():
    agent = {"learner": {"type": "gciql", "batch_size": 8, "hidden": [4]}, "relabel": "her"}
    agent["network"] = {"encoders": {"top": COUNTED}}
    Counted.built = 0
    training = collect(agent, CAMERAS, task=TASK, dataset=recorded(CAMERAS, episodes=2))
    encoder = training.agent.level.policy.input_encoder
    before, Counted.passes = [x.clone() for x in encoder.parameters()], ()
    training.advance()
    assert Counted.built == 1
    assert Counted.passes == (16, 16)  # now and the goal, and then next and the actor's goal
    assert not any(map(torch.equal, before, encoder.parameters()))


def test_an_update_gets_the_inputs_that_acting_would():
    agent = {"learner": {"type": "gciql", "n_step": 2, "hidden": [4]}, "relabel": "her"}
    training = collect(agent, CAMERAS, task=TASK, dataset=recorded(CAMERAS, episodes=2))
    learner, level = training.agent.level.policy, training.agent.level
    loader = training.agent.trainer.loaders[learner]
    loader._inputs = level.inputs
    direct = loader.rows(16)
    batch = learner.input_encoder.encode(direct)
    assert batch.inputs.requires_grad and not batch.next_inputs.requires_grad
    for ours, theirs in ((batch, direct), (batch.sets["actor"], direct.sets["actor"])):
        assert torch.allclose(ours.inputs, theirs.inputs, atol=1e-5)
        assert torch.allclose(ours.next_inputs, theirs.next_inputs, atol=1e-5)


@pytest.mark.parametrize("preset", ["qrl", "hiql", *slow("gcbc", "gcivl", "crl", "play")])
def test_an_offline_learner_trains_the_encoder_on_goal_pictures(preset):
    settings = SETTINGS | {"dataset": recorded(CAMERAS, episodes=2), "eval.max_steps": 2}
    encoders = []
    for steps in (1, 3):
        train(preset, CAMERAS, steps, **settings)
        encoders += [
            x["input_encoder"]
            for x in saved_state("run")["modules"].values()
            if "input_encoder" in x
        ]
    assert len(encoders) == 2 and not same(*encoders)
    assert hrl.load_policy("run")(TwoCameras().reset(seed=0)[0]).shape == (2,)


def test_the_held_out_loss_is_of_encoded_images():
    Counted.passes, settings = (), {"agent.network.image_encoder": COUNTED, "data.held_out": 0.5}
    data = recorded(CAMERAS, episodes=2)
    train("gcbc", None, 1, dataset=data, **SETTINGS, **settings)
    with_score, Counted.passes = len(Counted.passes), ()
    train("gcbc", None, 1, "plain", dataset=data, eval__every=0, **SETTINGS, **settings)
    assert with_score > len(Counted.passes) + 4


def test_a_run_with_shifted_images_resumes_exactly():
    assert resumes_exactly("sac-her", CAMERAS, 30, 13, agent__stages=["random-shift"], **SETTINGS)


def test_a_shift_moves_all_images_of_a_transition_together_and_leaves_replay_alone():
    agent = {"learner": IDLE, "stages": [{"type": "random-shift", "pixels": 1}]}
    training = collect(agent, CAMERAS, 1, task=TASK)
    stored, images = stored_rows(training.agent.level), sample(training, 200).images

    def crops(row):
        padded = np.pad(row.reshape(2, 8, 8, 3), [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
        return [padded[:, i : i + 8, j : j + 8].tobytes() for i in range(3) for j in range(3)]

    pairs = zip(images["now/achieved_goal"].numpy(), images["goal"].numpy(), strict=True)
    expected = zip(crops(stored.observation.achieved_goal), crops(stored.goal), strict=True)
    assert {(a.tobytes(), b.tobytes()) for a, b in pairs} == {*expected}


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"encoders": {"tpo": COUNTED}}, "image key 'tpo'.*top"),
        ({"film": True}, "film needs a goal of numbers or text"),
        ({"encoders": {"top": COUNTED}, "shared": False}, "`shared` must not be false"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused(network, message):
    with pytest.raises(hrl.InputError, match=message):
        collect({"learner": IDLE, "network": network}, CAMERAS, task=TASK)
