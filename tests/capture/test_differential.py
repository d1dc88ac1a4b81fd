"""Whatever a user's modules do, the default updates equal those of plain PyTorch."""

import random

import pytest
import torch
from torch import nn

import hrl
from hrl.capture import graphs
from tests.support.tools import LINE, collect, resumes_exactly, same

GLOBAL = {"weight": 0.0}


def hook(layer, inputs, output):
    return output * GLOBAL["weight"]


def first(network):
    return next(x for x in network.modules() if isinstance(x, nn.Linear))


def move_weights(learner):
    for weight in learner.actor.parameters():
        weight.data = 0.8 * weight.data


def move_moments(learner):
    for mean in learner.actor_optimizer.means:
        mean.data = torch.zeros_like(mean)


def replace_layer(learner):
    old = learner.actor.layers[-1]
    learner.actor.layers[-1] = nn.Linear(old.in_features, old.out_features)


def set_layers(name, value):
    def change(learner):
        for layer in learner.critics.modules():
            if hasattr(layer, name):
                setattr(layer, name, value() if callable(value) else value)

    return change


def shadow_loss(learner):
    usual = learner.critic_loss
    learner.critic_loss = lambda batch: GLOBAL["weight"] * usual(batch)[0]


CHANGES = {
    "move weights": move_weights,
    "move moments": move_moments,
    "scale in place": lambda x: first(x.actor).weight.data.mul_(0.5),
    "new parameter": lambda x: setattr(first(x.actor), "bias", nn.Parameter(torch.zeros(4))),
    "replace layer": replace_layer,
    "freeze layer": lambda x: first(x.actor).requires_grad_(False),
    "freeze actor": lambda x: x.actor.requires_grad_(False),
    "unfreeze": lambda x: x.actor.requires_grad_(True),
    "eval": lambda x: x.critics.eval(),
    "train": lambda x: x.critics.train(),
    "dropout rate": set_layers("p", 0.6),
    "new buffer": set_layers("running_mean", lambda: torch.ones(4)),
    "forward hook": lambda x: first(x.actor).register_forward_hook(hook),
    "gradient hook": lambda x: first(x.critics).weight.register_hook(
        lambda grad: grad + GLOBAL["weight"]
    ),
    "new config": lambda x: setattr(x, "config", x.config.model_copy(update={"tau": 0.5})),
    "shadow loss": shadow_loss,
}
LAYERS = {
    "plain": lambda: nn.Identity(),
    "dropout": lambda: nn.Dropout(0.2),
    "batch norm": lambda: nn.BatchNorm1d(4),
    "cumulative batch norm": lambda: nn.BatchNorm1d(4, momentum=None),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
    "hooked spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
    "running scale": lambda: RunningScale(),
}
TERMS = ("steps", "late", "global", "kept", "counter", "rng")


class RunningScale(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(()))

    def forward(self, x):
        if self.training:
            self.scale = 0.9 * self.scale + 0.1 * (1 + x.detach().abs().mean())
        return x / self.scale


@hrl.register("test-layered")
class Layered(hrl.Network):
    class Config(hrl.ModuleConfig):
        layer: str

    pure = True

    def setup(self):
        width, middle = self.sizes.inputs + self.sizes.action, LAYERS[self.config.layer]()
        self.layers = nn.Sequential(nn.Linear(width, 4), middle, nn.ReLU(), nn.Linear(4, 1))

    def forward(self, inputs, action):
        return self.layers(torch.cat([inputs, action], 1))


@hrl.register("test-meddler")
class Meddler(hrl.Observer):
    class Config(hrl.ModuleConfig):
        changes: dict[int, str]

    def setup(self):
        self.learner, self.seen = self.need(hrl.Learner), 0

    def observe(self, batch):
        self.seen += len(batch)
        GLOBAL["weight"] = 1 / self.seen
        if self.seen in self.config.changes:
            CHANGES[self.config.changes[self.seen]](self.learner)


@hrl.register("test-python-term")
class PythonTerm(hrl.LossTerm):
    class Config(hrl.ModuleConfig):
        uses: str

    joins = "critic"

    def setup(self):
        self.learner, self.kept = self.need(hrl.Learner), {"value": 0.0, "calls": 0}

    def loss(self, action, batch):
        value, steps, uses = batch.outputs["value"], self.learner.gradient_steps, self.config.uses
        if uses == "late" and steps < 17:
            return 0.0
        if uses == "kept":
            self.kept["value"] = value.mean().detach()
        self.kept["calls"] += uses == "counter"
        weights = {"steps": steps % 4 == 3, "global": GLOBAL["weight"], "rng": self.rng.random()}
        return weights.get(uses, 1 + self.kept["calls"]) * value.square().mean().reshape(1)


def agent(layer="plain", changes=(), term=None, **more):
    critic = {"type": "test-layered", "layer": layer}
    learner = {"type": "td3", "hidden": [4], "start": 4, "batch_size": 8, "critic": critic}
    return {
        "learner": learner,
        "modules": [{"type": "test-meddler", "changes": dict(changes)}],
        "losses": [{"type": "test-python-term", "uses": term}] if term else [],
        **more,
    }


def outcome(**settings):
    torch.manual_seed(0)
    training = collect(agent(**settings), LINE, 30, num_envs=1)
    modules = training.snapshot()["modules"]
    learner = modules["agent.learner"]
    for bookkeeping in ("#", "_uncaptured", "_compiled"):
        learner.pop(bookkeeping, None)
    (updater,) = training.agent.trainer.updaters.values()
    return [modules, training.drain_metrics()], updater.status


def assert_same_as_plain(**settings):
    (plain, _), (default, status) = (outcome(graphs=x, **settings) for x in (False, None))
    assert same(plain, default), settings
    return status


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_two_updates_takes_effect_at_the_next(change):
    layer = "dropout" if change in ("dropout rate", "eval") else "batch norm"
    status = assert_same_as_plain(layer=layer, changes={20: change})
    assert status.startswith("not compiled") == ("hook" in change or change == "shadow loss")


@pytest.mark.parametrize("seed", range(16))
def test_generated_modules_train_as_in_plain_pytorch(seed):
    rng = random.Random(seed)
    changes = {step: rng.choice([*CHANGES]) for step in rng.sample(range(6, 28), rng.randrange(4))}
    term = TERMS[seed] if seed < len(TERMS) else None
    assert_same_as_plain(layer=[*LAYERS][seed % len(LAYERS)], changes=changes, term=term)


@pytest.mark.parametrize("uses", ["steps", "kept", "counter"])
def test_a_false_claim_of_purity_about_a_modules_own_state_is_caught(uses, monkeypatch):
    monkeypatch.setattr(PythonTerm, "pure", True)
    status = assert_same_as_plain(term=uses)
    assert "keeps changing" in status or "changes PythonTerm.kept" in status


class PureWeight(hrl.LossTerm):
    pure = True

    def weight(self):
        return 1.0

    def loss(self, action, batch):
        return self.weight() * action.square().mean()


@hrl.register("test-global-weight")
class GlobalWeight(PureWeight):
    def weight(self):
        return GLOBAL["weight"]


def test_a_pure_class_does_not_vouch_for_its_subclass():
    assert "`GlobalWeight.weight`" in assert_same_as_plain(losses=["test-global-weight"])


def test_a_hook_with_no_python_frame_sees_every_gradient():
    training, gradients = collect(agent(), LINE, 2, num_envs=1), []
    learner = training.agent.level.policy
    first(learner.critics).weight.register_hook(gradients.append)
    while training.step < 20:
        training.advance()
    assert len(gradients) == learner.gradient_steps > 10


def test_a_compiled_update_follows_moved_weights_and_resumes_exactly(monkeypatch):
    monkeypatch.setattr(graphs, "COMPILE_FROM", 2)
    meddler = {"type": "test-meddler", "changes": {20: "move weights", 40: "replace layer"}}
    assert resumes_exactly("ddpg", LINE, 60, 30, agent__modules=meddler)
    actors = [
        collect(agent(changes={20: "move weights"}, graphs=x), LINE, 40).agent.level.policy.actor
        for x in (False, None)
    ]
    for plain, compiled in zip(*(x.parameters() for x in actors), strict=True):
        assert torch.allclose(plain, compiled, atol=1e-5)
