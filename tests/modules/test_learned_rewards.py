"""Skill rewards and novelty bonuses against their equations, in plain NumPy."""

import numpy as np
import pytest
from scipy import special

import hrl
from tests.support.maths import arrays, assert_adam_step, forward
from tests.support.tools import COUNTING, IDLE, LINE, collect, stored_rows

QUIET = {"hidden": [5], "lr": 0.01, "start": 10**9}


def stage_and_rows(kind, env=LINE, link=None, **settings):
    level = {"learner": IDLE, "explore": "warmup", "stages": [{"type": kind, **QUIET, **settings}]}
    if env == COUNTING:
        level["learner"] = {**IDLE, "type": "dqn"}
    if link is not None:
        level = {
            "policy": "random",
            "link": {"type": "latent", "period": 2, **link},
            "below": level,
        }
    *_, lowest = collect(level, env, 30).agent.levels()
    rows = stored_rows(lowest.level)
    after = rows.next_observation.state.astype(float)
    x, x2 = ((s - after.mean(0)) / after.std(0) for s in (rows.observation.state, after))
    return lowest.level.listed("stages")[0], rows, x, x2


def update(stage, rows):
    return stage.update(hrl.TrainBatch(*[None] * 5, raw=rows))


def test_diayn_matches_its_formulas():
    stage, rows, _, x2 = stage_and_rows("diayn", link={"skills": 3})
    skill, before = rows.goal[:, 0].astype(int), arrays(stage.network)

    def log_q(weights):
        return special.log_softmax(forward(weights, x2), 1)[range(30), skill]

    assert stage.process(rows).reward == pytest.approx(log_q(before) - np.log(1 / 3), abs=1e-4)
    right = forward(before, x2).argmax(1) == skill
    assert stage.evaluate(rows) == pytest.approx({"accuracy": right.mean()})
    update(stage, rows)
    assert_adam_step(before, arrays(stage.network), lambda weights: -log_q(weights).mean())


@pytest.mark.parametrize("vector", [True, False])
def test_metra_matches_its_formulas(vector):
    stage, rows, x, x2 = stage_and_rows("metra", link={"skills": 2, "vector": vector}, multiplier=3)
    for weight in stage.network.parameters():
        weight.data *= 3
    z = rows.goal if vector else np.array([[1, -1], [-1, 1]])[rows.goal[:, 0].astype(int)] / 2**0.5
    before = arrays(stage.network)

    def parts(weights):
        move = forward(weights, x2) - forward(weights, x)
        return (move * z).sum(1), np.minimum(1e-3, 1 - (move**2).sum(1))

    reward, room = parts(before)
    assert room.min() < 0 < room.max()
    assert np.linalg.norm(z, axis=1) == pytest.approx(1)
    assert stage.process(rows).reward == pytest.approx(reward, abs=1e-4)
    update(stage, rows)
    assert_adam_step(before, arrays(stage.network), lambda w: -np.dot([1, 3], parts(w)).mean())
    assert stage.log_multiplier.item() == pytest.approx(np.log(3) + 0.01, abs=1e-4)


def bonus_of(error):
    return 0.5 * error / np.sqrt((error**2).mean())


def test_rnd_matches_its_formulas():
    stage, rows, _, x2 = stage_and_rows("rnd")
    w1, b1, w2, b2, *_ = fixed = arrays(stage.network.target)
    hidden = x2 @ w1.T + b1
    hidden = (hidden - hidden.mean(1, keepdims=True)) / np.sqrt(hidden.var(1, keepdims=True) + 1e-5)
    before = arrays(stage.network.predictor)

    def error(weights):
        return ((forward(weights, x2) - (np.maximum(hidden, 0) @ w2.T + b2)) ** 2).mean(1)

    rows.bounds = (-1, 0)
    paid = stage.process(rows)
    assert paid.reward - rows.reward == pytest.approx(bonus_of(error(before)), abs=1e-4)
    assert paid.bounds is None
    update(stage, rows)
    assert_adam_step(before, arrays(stage.network.predictor), lambda w: error(w).mean())
    assert all((a == b).all() for a, b in zip(fixed, arrays(stage.network.target), strict=True))


@pytest.mark.parametrize("env", [LINE, COUNTING])
def test_icm_matches_its_formulas(env):
    stage, rows, x, x2 = stage_and_rows("icm", env)
    encoder, inverse, model = (arrays(net) for net in (stage.encoder, stage.inverse, stage.model))
    action = rows.action if env == LINE else np.eye(2)[rows.action]

    def surprise(weights):
        predicted = forward(weights, forward(encoder, x), action)
        return 0.5 * ((predicted - forward(encoder, x2)) ** 2).sum(1)

    def inverse_loss(weights):
        guess = forward(inverse, forward(weights, x), forward(weights, x2))
        if env == LINE:
            return ((guess - action) ** 2).mean()
        return -(special.log_softmax(guess, 1) * action).sum(1).mean()

    assert stage.process(rows).reward - rows.reward == pytest.approx(
        bonus_of(surprise(model)), 1e-3
    )
    assert update(stage, rows)["inverse_loss"] == pytest.approx(inverse_loss(encoder), 1e-4)
    assert_adam_step(model, arrays(stage.model), lambda weights: surprise(weights).mean())
    assert_adam_step(encoder, arrays(stage.encoder), inverse_loss)
