"""Value bounds stay valid whatever the stages after `value-range` do."""

import numpy as np
import pytest

import hrl
from hrl.core.state import load, save
from tests.support.envs import Point
from tests.support.tools import IDLE, collect, sample


@hrl.register("bounds-test-edit")
class Edit(hrl.Stage):
    """Changes the first transition of its first sample, in place."""

    class Config(hrl.ModuleConfig):
        reward: float = 0.0
        discount: float | None = None

    def setup(self):
        self.done = False

    def process(self, batch):
        if not self.done:
            batch.reward[0] += self.config.reward
            if self.config.discount is not None:
                batch.discount[0] = self.config.discount
        self.done = True
        return batch


@hrl.register("bounds-test-subclass")
class BonusAfterStallCost(hrl.modules.StallCost):
    def process(self, batch):
        batch = super().process(batch)
        return batch.replace(reward=batch.reward + 2)


def edit(**settings):
    return {"type": "bounds-test-edit", **settings}


def with_stages(*stages):
    agent = {"learner": {**IDLE, "gamma": 0.9}, "stages": list(stages)}
    return collect(agent, steps=100, task={"radius": 0.5})


@pytest.mark.parametrize(
    ("stage", "bounds"),
    [
        (edit(), (-10, 0)),
        (edit(reward=3), (-10, 30)),
        (edit(reward=-3), (-40, 0)),
        (edit(discount=0.95), (-20, 0)),
        ({"type": "bounds-test-subclass", "factor": 1}, (-10, 20)),
    ],
)
def test_a_later_stage_widens_the_bounds_for_good(stage, bounds):
    training = with_stages("value-range", stage)
    for _ in range(2):
        assert sample(training).bounds == pytest.approx(bounds, abs=1e-3)


def test_the_widening_is_saved():
    first, second = (with_stages("value-range", edit(reward=3)) for _ in range(2))
    sample(first)
    load(second.agent.level.get("stages.1"), save(first.agent.level.get("stages.1")))
    assert sample(second).bounds == pytest.approx((-10, 30), abs=1e-3)


def test_a_bonus_after_the_distance_term_raises_each_ceiling():
    plain, raised = (
        sample(with_stages("value-range", "distance-term", edit(reward=x))) for x in (0, 3)
    )
    assert np.allclose(raised.extras["ceiling"], plain.extras["ceiling"] + 30, atol=1e-3)


def test_a_second_value_range_discards_the_old_ceiling():
    batch = sample(with_stages("value-range", "distance-term", "value-range"))
    assert "ceiling" not in batch.extras


def test_a_stage_that_needs_removed_bounds_is_refused():
    with pytest.raises(hrl.InputError, match="before `value-range`"):
        sample(with_stages("value-range", "rnd", "distance-term"))


class Dense(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal, axis=-1)


@pytest.mark.parametrize("goals", ["intermediate", {"type": "min-density", "cutoff": -3}])
def test_a_selector_that_counts_successes_needs_a_radius(goals):
    with pytest.raises(hrl.InputError, match=r"Set task\.radius"):
        collect({"learner": IDLE, "goals": goals}, Dense)
