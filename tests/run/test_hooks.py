"""Logging more, changing steps, the best policy, and the limit on memory."""

from pathlib import Path

import pytest

import hrl
from hrl.core import state_file
from tests.support.tools import IDLE, POINT, collect, same, sample, stored_rows, train, weights


@hrl.register("test-toll")
class Toll(hrl.Transform):
    def transform(self, batch):
        batch.reward -= 0.25
        return batch


@hrl.register("test-peak")
class Peak(hrl.Observer, hrl.Evaluator):
    """Scores best after 40 steps."""

    def setup(self):
        self.steps = 0

    def observe(self, batch):
        self.steps += len(batch)

    def evaluate(self, steps):
        return {"score": -abs(self.steps - 40)}


def test_a_step_is_transformed_before_it_is_stored_and_that_survives_relabelling():
    training = collect({"learner": IDLE, "modules": "test-toll", "relabel": "her"}, POINT, 40)
    assert set(stored_rows(training.agent.level).reward) <= {-1.25, -0.25}
    assert set(sample(training).reward.tolist()) == {-1.25, -0.25}
    assert training.drain_metrics()["train/return"] % 1 == 0  # the env's own


def test_entries_of_info_are_logged_where_there_are_any():
    row = train("ppo", "FrozenLake-v1", 30, log__info=["prob", "absent"]).metrics[0]
    assert row["train/info/prob"] == pytest.approx(1 / 3)
    assert "train/info/absent" not in row


def test_the_best_policy_is_kept_beside_the_latest_across_resumes():
    settings = {"agent.modules": "test-peak", "eval.every": 20, "eval.best_by": "test-peak/score"}
    train(steps=40, out="then", **settings)
    train(steps=60, **settings)
    train(steps=100, **settings)
    best = state_file.read(Path("run/best/weights.safetensors"))
    assert same(best, weights("then")) and not same(best, weights("run"))
    assert hrl.evaluate("run/best") == hrl.evaluate("then")


@pytest.mark.parametrize("more", [{}, {"agent.priorities": "prioritized"}])
def test_a_replay_that_cannot_fit_is_refused_with_its_size(more):
    with pytest.raises(hrl.InputError, match=r"(68,000.0 GB|TiB).*capacity"):
        train(agent__capacity=10**12, **more)


def test_the_size_that_is_foreseen_is_the_size_of_the_ring():
    level = collect({"learner": IDLE, "capacity": 99}, POINT, 1).agent.level
    assert level.replay.bytes_for(level.spec) == sum(
        x.nbytes for x in level.replay.columns.values()
    )
