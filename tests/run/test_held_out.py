"""Judging a run with no env by its loss on episodes that it does not train on."""

import json
from pathlib import Path

import numpy as np
import pytest

import hrl
from hrl.data import split
from tests.support.tools import POINT, recorded, resumes_exactly, same, small, train, weights

HELD = np.flatnonzero(split.held_out(10, 0.1))[0]


def numbered(action_of, out="data.h5"):
    """Ten episodes of 20 steps. An observation is (noise, the episode's number)."""
    number = np.repeat(np.arange(10), 21)
    seen = np.stack([np.random.default_rng(0).normal(size=210), number], 1)
    actions = np.array([[action_of(x)] for x in np.repeat(np.arange(10), 20)])
    data = hrl.Dataset(seen, actions, np.full(10, 20), np.zeros(10, bool))
    return {"dataset": str(hrl.save_dataset(data, out)), "task.action_bounds": [-1, 1]}


def test_the_held_out_episodes_are_scored_and_never_trained_on():
    data = numbered(lambda episode: 0.9 if episode == HELD else -0.5)
    more = {"eval.every": 20, "agent.learner.lr": 0.001}
    result = train("bc", None, 100, **data, **more)
    stored = hrl.load_agent("run").transitions().observation.state[:, 1]
    assert set(stored) == set(range(10)) - {HELD}
    losses = [row["eval/loss"] for row in result.evaluations]
    assert len(losses) == 5 and losses[-1] == pytest.approx(1.4**2, rel=0.1)  # it gives -0.5
    assert losses == [row["eval/held_out/actor_loss"] for row in result.evaluations]
    step = result.evaluations[np.argmin(losses)]["step"]
    train("bc", None, step, "stopped", **data, **more)
    best, then = (
        Path(x, "weights.safetensors").read_bytes() for x in ("run/best", "stopped/policy")
    )
    assert step < 100 and best == then


def test_the_loss_is_the_learners_own_on_those_episodes():
    data = numbered(lambda episode: 0.9 if episode == HELD else -0.5)
    row = train("bc", None, 30, data__held_out=0.1, **data).evaluations[-1]
    policy, episode = hrl.load_policy("run"), hrl.load_dataset("data.h5").episode(HELD)
    errors = np.square(policy(episode.observations[:-1]) - 0.9)
    assert row["eval/loss"] == pytest.approx(errors.mean(), rel=0.05)


@pytest.mark.parametrize(
    "preset",
    [
        "gciql",
        "hiql",
        "planner",
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in ("bcq", "crl", "her", "latent-planner", "play", "qrl")
        ),
    ],
)
def test_scoring_changes_nothing_in_training(preset):
    data = {"dataset": recorded(episodes=6), "task.radius": 0.2, "data.held_out": 0.3}
    train(preset, None, 6, "never", eval__every=0, **data)
    rows = train(preset, None, 6, "often", eval__every=3, **data).evaluations
    assert same(weights("never")["modules"], weights("often")["modules"])
    assert len({row["eval/loss"] for row in rows}) == 2 and None not in rows[-1].values()


def test_a_run_resumes_exactly_and_keeps_its_share_whatever_it_evaluates():
    data = {"dataset": recorded(episodes=6)}
    assert resumes_exactly("gcbc", None, 12, 6, eval__every=3, **data)
    assert train("gcbc", None, 14, "parts", eval__every=0, **data).step == 14
    with pytest.raises(hrl.InputError, match=r"data\.held_out: was 0\.1, is now 0\.5"):
        train("gcbc", None, 16, "parts", data__held_out=0.5, **data)
    train("gcbc", None, 2, "all", eval__every=0, **data)
    assert not train("gcbc", None, 4, "all", eval__every=1, **data).evaluations


def test_with_an_env_episodes_are_held_out_only_when_asked_and_success_picks_the_best():
    data = {"dataset": recorded(episodes=6)}
    assert "eval/loss" not in train("gcbc", POINT, 2, "plain", **data).evaluations[-1]
    row = train("gcbc", POINT, 2, data__held_out=0.5, **data).evaluations[-1]
    merit = json.loads(Path("run/run.json").read_text())["best"]["merit"]
    assert "eval/loss" in row and merit == [row["eval/success"], row["eval/return"]]


def test_an_error_numbers_episodes_as_the_file_does():
    data = numbered(lambda episode: 2.0 if episode == 9 else 0.5)
    with pytest.raises(hrl.InputError, match="episode 9, step 0: `actions` is 2"):
        train("bc", None, 2, data__held_out=0.5, **data)


@pytest.mark.slow
def test_a_search_with_no_env_looks_for_the_lowest_loss(hrl_main):
    settings = [f"{key}={x}" for key, x in (small("bc") | numbered(lambda _: 0.5)).items()]
    search = ("--search", "agent.learner.lr=1e-6,0.01", "--trials", "2", "--seeds", "0")
    more = ("--steps", "30", "--out", "search", "--wandb", "off", "--finalists", "1")
    status, _, errors = hrl_main("sweep", "bc", *search, *more, "--confirm", "1", *settings)
    assert status == 0, errors
    assert "lr: 0.01" in Path("search/best.yaml").read_text()


def test_options_are_scored_by_how_well_they_clone_labelled_episodes():
    data = hrl.load_dataset(recorded("hrl/FourRooms-v0", episodes=5))
    data.infos["skill"] = np.arange(len(data) + 5) // 3 % 2
    more = {"dataset": str(hrl.save_dataset(data, "labelled.h5")), "data.labels": "skill"}
    row = train("option-critic", None, 3, **more).evaluations[-1]
    assert row["eval/loss"] >= row["eval/held_out/below/cloning_loss"] > 0
