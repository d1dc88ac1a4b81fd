"""Captured and compiled updates of the built-in learners, against plain ones."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import hrl
from hrl.capture import compiler, graphs
from hrl.config.resolve import resolve
from hrl.learn.optim import Adam
from hrl.training.step import Training
from tests.support.tools import (
    BITS,
    LINE,
    OFFLINE,
    POINT,
    ROOT,
    recorded,
    same,
    saved_state,
    small,
    train,
)

DISCRETE = ("drqn", "acer", "dqn-her", "iqn", "discrete-bcq", "ppo")
LEARNERS = ["ddpg-her", "td3-her", "sac-her", "dqn-her", "iqn", "a2c", "ppo", "option-critic"]
LEARNERS += [x for x in OFFLINE if x != "gcbc"]


def after_updates(preset, count, **settings):
    """A tiny training's learner, once it has made `count` gradient steps, and what it logged."""
    env = BITS if preset in DISCRETE else POINT
    level = "agent.below" if preset in ("hiql", "option-critic") else "agent"
    changes = small(preset) | {f"{level}.{key}": x for key, x in settings.items()}
    # Adam magnifies the rounding of a gradient that happens to cancel, as one does under seed 0.
    changes |= {"num_envs": 2, "seed": 1}
    data = {"dataset": recorded(env)} if preset in OFFLINE else {}
    training = Training(resolve(preset, changes, env=env, **data))
    learner = next(x for x in training.agent.modules() if x.path == f"{level}.learner")
    while learner.gradient_steps < count:
        training.advance()
    return learner, [training.snapshot()["modules"], training.drain_metrics()]


def graphs_of(learner):
    return [*learner._driver.run.__self__.graphs.values()]


@pytest.mark.parametrize("preset", ["her", *LEARNERS])
def test_a_tape_gives_the_same_bits_as_plain_updates(preset):
    (_, plain), (learner, taped) = (after_updates(preset, 12, graphs=x) for x in (False, None))
    assert graphs_of(learner) and all(x.guard for x in graphs_of(learner))
    assert same(plain, taped)


@pytest.mark.parametrize("preset", ["her", *LEARNERS[1:]])
def test_compiled_gradients_match_those_of_autograd(preset, monkeypatch):
    monkeypatch.setattr(graphs, "COMPILE_FROM", 0)
    (plain, [_, logged]), (fast, [_, also]) = (
        after_updates(preset, 6, graphs=x) for x in (False, None)
    )
    assert fast._compiled and all(x.guard and not x.compiler_error for x in graphs_of(fast))
    assert also == pytest.approx(logged, rel=1e-3, abs=1e-5)
    assert_learned_alike(fast, plain)


@pytest.mark.parametrize(
    ("preset", "parts"),
    [
        ("xqc", {}),
        pytest.param("crossq", {"learner.stacked": True}, marks=pytest.mark.slow),
        pytest.param("dqn-her", {"learner.head": "categorical"}, marks=pytest.mark.slow),
        pytest.param(
            "td3-her",
            {"learner.head": "quantile", "learner.stacked": True, "learner.hidden": [8, 16]}
            | {"learner.residual": True, "learner.activation": "gelu", "optimizer": "rmsprop"}
            | {"after_step": {"type": "reset", "every": 3, "share": 0.5}},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_parts_of_current_learners_are_compiled(preset, parts, monkeypatch):
    monkeypatch.setattr(graphs, "COMPILE_FROM", 0)
    parts = {"optimizer": {"type": "adam", "eps": 1e-3, "weight_decay": 1}} | parts
    plain, fast = (after_updates(preset, 7, graphs=x, **parts)[0] for x in (False, None))
    assert fast._compiled and all(x.guard and not x.compiler_error for x in graphs_of(fast))
    assert_learned_alike(fast, plain)


def assert_learned_alike(fast, plain):
    optimizers = [name for name, x in vars(plain).items() if isinstance(x, Adam)]
    assert optimizers
    for name in optimizers:
        ours, theirs = getattr(fast, name), getattr(plain, name)
        for part in ("means", "squares", "parameters"):
            found, wanted = (
                torch.cat([x.detach().flatten() for x in getattr(each, part)])
                for each in (ours, theirs)
            )
            assert (found - wanted).norm() <= 1e-4 * wanted.norm(), (name, part)


@pytest.mark.parametrize("source", ["quasimetric", "flow_policy", "adjacency", "dyna-sac"])
def test_users_networks_losses_and_terms_and_a_model_are_compiled_too(source, monkeypatch):
    monkeypatch.setattr(graphs, "COMPILE_FROM", 0)
    path = "agent.sources.0" if source == "dyna-sac" else "agent.learner"
    more = {"env": LINE} if source == "dyna-sac" else {}
    if source == "flow_policy":
        more["dataset"] = recorded(f"{ROOT}/examples/flow_policy.py:Pillar")
    source = source if source == "dyna-sac" else str(ROOT / f"examples/{source}.yaml")
    changes, learners = small(source) | {"num_envs": 2}, []
    changes |= {"agent.below.graphs": False} if "adjacency" in source else {}
    changes |= {"agent.learner.start": 1000} if source == "dyna-sac" else {}
    for captured in (None, False):
        training = Training(resolve(source, changes | {"agent.graphs": captured}, **more))
        learners.append(next(x for x in training.agent.modules() if x.path == path))
        while learners[-1].gradient_steps < 6:
            training.advance()
    assert learners[0]._compiled and all(
        x.guard and not x.compiler_error for x in graphs_of(learners[0])
    )
    assert_learned_alike(*learners)


@pytest.mark.parametrize(("preset", "why"), [("drqn", "a memory"), ("acer", "need Python")])
def test_a_learner_that_is_not_captured_says_why_once_in_a_long_run(
    preset, why, monkeypatch, caplog
):
    monkeypatch.setattr("hrl.agent.updates.COMPILE_FROM", 3)
    caplog.set_level("INFO", "hrl")
    after_updates(preset, 6)
    (message,) = caplog.messages
    assert "agent.learner" in message and why in message


def test_even_a_short_run_says_and_records_which_learners_are_compiled(monkeypatch, caplog):
    monkeypatch.setattr(graphs, "COMPILE_FROM", 4)
    caplog.set_level("INFO", "hrl")
    train("ddpg", LINE, 40, agent__stages="rnd")
    said = json.loads(Path("run/run.json").read_text())["updates"]
    assert said["agent.learner"] == "compiled" and "need Python" in said["agent.stages.0"]
    assert "agent.learner (ddpg): updates are compiled." in caplog.messages


def test_a_run_resumes_exactly_across_the_start_of_compiling_with_any_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(graphs, "COMPILE_FROM", 8)
    train("sac-her", steps=160, out="whole")
    for steps, damaged in ((70, False), (110, True), (130, False), (160, False)):
        compiler.load.cache_clear()
        for path in (tmp_path / "cache").rglob("*.so") if damaged else ():
            content = path.read_bytes()
            path.unlink()  # this process has it loaded
            path.write_bytes(content[: len(content) // 2])
        train("sac-her", steps=steps, out="parts")
    train("sac-her", steps=160, out="taped", agent__compile=False)
    whole, parts, taped = (saved_state(x)["modules"] for x in ("whole", "parts", "taped"))
    assert same(whole, parts)
    assert not same(whole["agent.learner"]["actor"], taped["agent.learner"]["actor"])


def test_nan_in_a_compiled_update_is_an_error(monkeypatch):
    monkeypatch.setattr(graphs, "COMPILE_FROM", 0)
    training = Training(resolve("her", small("her") | {"num_envs": 2}, env=POINT))
    learner = training.agent.level.get("learner")
    while learner.gradient_steps < 6:
        training.advance()
    next(x for x in learner.target_critics.parameters() if x.ndim > 1).data[0, 0] = np.nan
    with pytest.raises(hrl.RunError, match="NaN or infinity"):
        for _ in range(4):
            training.advance()


@pytest.mark.parametrize("preset", ["ppo", "a2c"])
def test_a_captured_step_follows_schedules(preset):
    falling = {"start": 0.01, "end": 0.001, "steps": 90}
    for captured in (False, True):
        settings = {"agent__learner__lr": falling, "agent__learner__entropy": falling}
        train(preset, out=str(captured), agent__graphs=captured, **settings)
    assert same(saved_state("True")["modules"], saved_state("False")["modules"])
