import pytest

import hrl
from tests.support.tools import BITS, IDLE, LINE, POINT, collect, same


class Counter(hrl.Module):
    """A role that an outside file declares."""


@hrl.register("test-counter")
class RowCounter(Counter, hrl.Observer):
    rows = 0

    def observe(self, batch):
        self.rows += len(batch)


@hrl.register("test-needy")
class Needy(hrl.Policy):
    def setup(self):
        self.counter = self.need(Counter)

    def act(self, moment, carry):
        return hrl.Decision(0 * moment.observation.state)


@hrl.register("test-circular")
class Circular(Counter):
    def setup(self):
        self.need(hrl.Policy)


@hrl.register("test-unsavable")
class Unsavable(hrl.Module):
    def setup(self):
        self.thing = object()


@hrl.register("test-misshapen")
class Misshapen(hrl.Explorer):
    def explore(self, action, moment, carry):
        return action[0]


def test_a_module_finds_another_by_its_role():
    level = collect({"policy": "test-needy", "modules": ["test-counter"]}, steps=5).agent.level
    assert level.policy.counter.rows == 5


def test_the_order_of_slots_never_matters():
    slots = {
        "learner": {**IDLE, "start": 5},
        "normalizer": "running",
        "explore": ["ou"],
        "relabel": "her",
    }
    first, second = (collect(dict(x), steps=20) for x in (slots.items(), reversed(slots.items())))
    assert same(first.snapshot()["modules"], second.snapshot()["modules"])


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        ({"policy": "test-needy"}, POINT, r"agent.policy \(test-needy\) needs a Counter"),
        (
            {"policy": "test-needy", "modules": ["test-circular"]},
            POINT,
            "policy -> modules.0 -> policy",
        ),
        (
            {"learner": IDLE, "modules": ["test-unsavable"]},
            POINT,
            "Unsavable.thing cannot be saved",
        ),
        ({"learner": IDLE, "explore": ["test-misshapen"]}, POINT, r"test-misshapen.*shape \(2,\)"),
        ({"learner": "dqn"}, LINE, r"\(dqn\) needs discrete actions.*Use sac"),
        ({"learner": "sac"}, BITS, r"\(sac\) needs continuous actions.*Use dqn"),
        (
            {"learner": "dqn", "losses": ["action-penalty"]},
            BITS,
            r"action-penalty.*these are discrete",
        ),
        ({"normalizer": "running"}, POINT, "needs a `learner` or a `policy`"),
    ],
)
def test_what_cannot_work_is_refused_with_the_modules_involved(agent, env, message):
    with pytest.raises(hrl.InputError, match=message):
        collect(agent, env, steps=1)


def test_registering_names_what_is_wrong():
    with pytest.raises(hrl.InputError, match="must define: explore"):
        hrl.register("test-empty")(type("Empty", (hrl.Explorer,), {}))
    hrl.register("test-taken")(type("First", (hrl.Module,), {}))
    with pytest.raises(hrl.InputError, match="already names"):
        hrl.register("test-taken")(type("Second", (hrl.Module,), {}))
