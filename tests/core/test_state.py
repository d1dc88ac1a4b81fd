"""Saved state is strict and versioned."""

import pytest
import torch

import hrl
from hrl.core import state
from tests.support.tools import saved_state, train


def counter(name, version=1, migrate=None, late=False):
    """One module, as its author's file changes."""

    @hrl.register("test-versioned")
    class Counter(hrl.Observer):
        state_version = version

        def setup(self):
            setattr(self, name, 0)

        def observe(self, batch):
            setattr(self, name, getattr(self, name) + len(batch))
            if late:
                self.latest = batch.reward

    if migrate:
        Counter.migrate = migrate


def go_on(steps):
    train(steps=steps, agent__modules="test-versioned")
    return saved_state("run")["modules"]["agent.modules.0"]


def test_a_renamed_attribute_is_refused_until_it_is_migrated():
    counter("rows")
    go_on(5)
    counter("seen")
    with pytest.raises(hrl.InputError, match=r"modules.0.*lacks seen and has the unknown rows"):
        go_on(8)
    counter("seen", 2)
    with pytest.raises(hrl.InputError, match="Give that class a `migrate"):
        go_on(8)

    def rename(self, saved, version):
        saved["seen"] = saved.pop("rows")
        return saved

    counter("seen", 2, rename)
    assert go_on(8)["seen"] == 8 and go_on(9)["seen"] == 9
    counter("seen")
    with pytest.raises(hrl.InputError, match="saved by version 2 of test-versioned"):
        go_on(12)


def test_an_attribute_may_appear_in_training():
    counter("rows", late=True)
    go_on(3)
    assert go_on(5)["rows"] == 5


class Holder(state.Stateful):
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.mark.parametrize(
    ("then", "now", "message"),
    [
        ({"a": 1, "b": 2}, {"a": 1}, "has the unknown b"),
        ({"a": 1}, {"a": 1, "b": None}, "lacks b"),
        ({"a": Holder(x=1)}, {"a": Holder(y=1)}, "lacks y"),
        ({"a": torch.nn.Linear(1, 2)}, {"a": torch.nn.Linear(1, 3)}, "`a` does not fit"),
        ({"a": {"x": torch.nn.Linear(1, 2)}}, {"a": {}}, "`a` does not fit"),
    ],
)
def test_a_mismatch_is_named(then, now, message):
    with pytest.raises(hrl.InputError, match=message):
        state.load(Holder(**now), state.save(Holder(**then)))
