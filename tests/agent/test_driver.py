"""A learner is its losses: the driver does the rest, for users' losses and terms too."""

import copy

import numpy as np
import pytest
import torch

import hrl
from tests.modules.test_learners import learner_for, values
from tests.support.maths import arrays, assert_adam_step, forward
from tests.support.tools import BITS, LINE, POINT, collect, resumes_exactly, same

SMALL = {"hidden": [4], "start": 4, "batch_size": 4}


@hrl.register("test-values")
class Values(hrl.Learner):
    class Config(hrl.ModuleConfig):
        hidden: tuple[int, ...] = (5,)
        lr: float = 0.01
        tau: float = 0.25
        slow: int = 2

    request = hrl.Request(batch_size=4, start=4)
    with_targets = ("v",)
    pure = True

    def setup(self):
        self.v, self.r = (hrl.build_network(self, "value", 1) for _ in range(2))

    @hrl.loss(trains="v")
    def value_loss(self, batch):
        target = batch.reward + batch.discount * self.target_v(batch.next_inputs)[:, 0]
        return (self.v(batch.inputs)[:, 0] - target).square().mean(), {"target": target.mean()}

    @hrl.loss(trains="r", every="slow")
    def reward_loss(self, batch):
        return (self.r(batch.inputs)[:, 0] - batch.reward).square().mean()


@hrl.register("test-acting-values")
class ActingValues(Values, hrl.Policy):
    def act(self, moment, carry):
        return hrl.Decision(self.spec.actions.random(len(moment.inputs), self.rng))


def test_declared_losses_get_their_steps_their_cadence_and_their_targets():
    learner, b = learner_for("test-acting-values")
    v, r, target = arrays(learner.v), arrays(learner.r), arrays(learner.target_v)
    wanted = b.reward.numpy() + b.discount.numpy() * forward(target, b.next_inputs)[:, 0]
    assert learner.update(b).keys() == {"value_loss", "target"}
    assert_adam_step(
        v, arrays(learner.v), lambda w: np.mean((forward(w, b.inputs)[:, 0] - wanted) ** 2)
    )
    followed = 0.75 * target[0] + 0.25 * arrays(learner.v)[0]
    assert arrays(learner.target_v)[0] == pytest.approx(followed, abs=1e-6)
    assert (arrays(learner.r)[0] == r[0]).all()
    assert "reward_loss" in learner.update(b) and (arrays(learner.r)[0] != r[0]).any()


@hrl.register("test-replaced")
class Replaced(hrl.modules.DDPG):
    def setup(self):
        super().setup()
        self.critics = copy.deepcopy(self.critics)


@pytest.mark.parametrize("later", [False, True])
def test_a_network_that_takes_the_place_of_another_is_trained(later):
    learner, b = learner_for("ddpg" if later else "test-replaced")
    if later:
        learner.update(b)
        learner.critics = copy.deepcopy(learner.critics)
    before = arrays(learner.critics)[0]
    learner.update(b)
    assert (arrays(learner.critics)[0] != before).any()
    followed = 0.75 * before + 0.25 * arrays(learner.critics)[0]
    assert not later or arrays(learner.target_critics)[0] == pytest.approx(followed, abs=1e-6)


@hrl.register("test-shrink")
class Shrink(hrl.LossTerm):
    joins, pure = "critic", True

    def loss(self, action, batch):
        return 3 * batch.outputs["value"].square().mean()


def test_a_term_joins_the_critics_loss():
    learner, b = learner_for("ddpg", losses=["test-shrink"])
    old = arrays(learner.critics)
    next_action = np.tanh(forward(arrays(learner.target_actor), b.next_inputs))
    next_value = values(learner.target_critics, b.next_inputs, next_action)[0]
    target = b.reward.numpy() + b.discount.numpy() * next_value

    def total(weights):
        value = forward(weights, b.inputs, b.action)[:, 0]
        return np.mean((value - target) ** 2 + 3 * value**2)

    logged = learner.update(b)
    assert logged["critic_loss"] + logged["test-shrink"] == pytest.approx(total(old), 1e-4)
    assert_adam_step(old, arrays(learner.critics), total)


@hrl.register("test-given")
class Given(hrl.LossTerm):
    class Config(hrl.ModuleConfig):
        joins: str = "actor"

    def setup(self):
        self.joins = self.config.joins

    def loss(self, action, batch):
        self.action, self.batch = action, batch
        return batch.outputs["value"].mean()


def test_where_one_loss_trains_both_only_the_actors_term_gets_the_actors_action():
    learner, b = learner_for(
        "a2c", losses=["test-given", {"type": "test-given", "joins": "critic"}]
    )
    b.extras |= {"sample": b.action, "advantage": b.reward, "return": b.reward}
    mean = learner.network(b.inputs)[0][:, : b.action.shape[1]]
    learner.descend(b)
    actors, critics = learner.find(Given)
    assert torch.equal(actors.action[0], mean) and torch.equal(critics.action[0], b.action)
    with pytest.raises(KeyError, match=r"no `logits` here\. It has: value, target, action"):
        actors.batch.outputs["logits"]


@hrl.register("test-raw")
class TowardsTheGoal(hrl.LossTerm):
    class Config(hrl.ModuleConfig):
        lr: float = 0.01

    reads_raw, trains, pure = True, ("gain",), True

    def setup(self):
        self.gain, self.calls = torch.nn.Linear(2, 2), torch.zeros(())

    def loss(self, action, batch):
        self.calls += 1
        gap = batch.raw.goal - batch.raw.observation.achieved_goal
        return (action - self.gain(gap)).square().mean()


def test_a_users_pure_losses_and_terms_are_replayed_with_the_same_bits():
    states = []
    for graphs in (False, None):
        learner = {"type": "td3", "critic": {"type": "mlp", "hidden": [3]}, **SMALL}
        slots = {"losses": ["test-raw", "test-shrink"], "modules": ["test-values"]}
        training = collect({"learner": learner, "graphs": graphs, **slots})
        term = training.agent.level.get("losses.0")
        before = arrays(term.gain)[0]
        while training.step < 44:
            training.advance()
        assert term.calls == 20 and (arrays(term.gain)[0] != before).all()
        states.append([training.snapshot()["modules"], training.drain_metrics()])
    assert same(*states)
    assert all(x.status.startswith("replayed,") for x in training.agent.trainer.updaters.values())


@hrl.register("test-impure")
class Impure(hrl.LossTerm, hrl.Observer):
    class Config(hrl.ModuleConfig):
        by: str

    def setup(self):
        self.rows, self.calls, self.scale, self.log = 0, 0, np.ones(1), []

    def observe(self, batch):
        self.rows += len(batch)
        self.scale *= 0.9 if self.rows > 20 else 1

    def loss(self, action, batch):
        if self.config.by == "calls":
            self.calls += 1
        if self.config.by == "log":
            self.log.append(0)
        weights = {"rows": lambda: self.rows // 25, "scale": lambda: float(self.scale[0])}
        weights["rng"] = lambda: self.rng.random()
        return weights.get(self.config.by, lambda: 1)() * action.square().mean()


@pytest.mark.parametrize("by", ["calls", "log", "rows", "scale", "rng"])
def test_a_loss_that_uses_changing_python_values_runs_plainly_and_says_so(by):
    states = []
    for graphs in (False, None):
        agent = {"learner": {"type": "ddpg", **SMALL}, "graphs": graphs}
        training = collect(agent | {"losses": [{"type": "test-impure", "by": by}]}, LINE, 30)
        modules = training.snapshot()["modules"]
        states.append([modules["agent.learner"]["actor"], modules["agent.losses.0"]])
    (updater,) = training.agent.trainer.updaters.values()
    assert same(*states) and "`Impure.loss`" in updater.status and "pure = True" in updater.status


def test_a_run_that_gave_up_capture_resumes_exactly():
    assert resumes_exactly(
        "ddpg", LINE, 50, 35, agent__losses={"type": "test-impure", "by": "rows"}
    )


@hrl.register("test-faulty")
class Faulty(ActingValues):
    class Config(Values.Config):
        fault: str

    def setup(self):
        super().setup()
        if self.config.fault == "absent":
            del self.r

    def value_loss(self, batch):
        return (self.v if self.config.fault == "rows" else self.r)(batch.inputs).sum(
            1 if self.config.fault == "rows" else None
        )


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        ({"learner": {"type": "test-faulty", "fault": "rows"}}, POINT, "one number from `value_"),
        ({"learner": {"type": "test-faulty", "fault": "other"}}, POINT, "no gradient from `value_"),
        (
            {"learner": {"type": "test-faulty", "fault": "absent"}},
            POINT,
            "`r`, which is not a network",
        ),
        ({"learner": "dqn", "losses": ["test-raw"]}, BITS, r"\(dqn\) has no actor.*critic"),
    ],
)
def test_a_loss_that_would_train_nothing_is_refused(agent, env, message):
    with pytest.raises(hrl.InputError, match=message):
        collect(agent, env, steps=6)


def test_an_mlp_works_under_functional_call():
    mlp, x = hrl.MLP(2, [3], 1, layer_norm=True), torch.ones(1, 2)
    zeros = {name: 0 * weight for name, weight in mlp.named_parameters()}
    assert mlp(x) != 0 and torch.func.functional_call(mlp, zeros, x) == 0
