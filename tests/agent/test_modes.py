"""Networks are in train mode in updates, and in eval mode in acting and as targets."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import hrl
from hrl.learn.modes import Modes
from hrl.learn.optim import Adam, Polyak, frozen_copy
from tests.modules.test_learners import learner_for
from tests.support.tools import LINE, collect, resumes_exactly

SMALL = {"hidden": [4], "start": 4, "batch_size": 8}


@hrl.register("test-modes")
class Noting(hrl.Network):
    def setup(self):
        self.first = nn.Linear(self.sizes.inputs + self.sizes.action, 4)
        self.dropout, self.norm, self.fixed = nn.Dropout(), nn.BatchNorm1d(4), nn.BatchNorm1d(4)
        self.last = nn.utils.parametrizations.spectral_norm(nn.Linear(4, self.sizes.outputs))
        self.fixed.eval()
        self.calls = set()

    def forward(self, inputs, action):
        self.calls.add((torch.is_grad_enabled(), self.dropout.training, self.norm.training))
        x = self.first(torch.cat([inputs, action], 1))
        return self.last(self.fixed(self.norm(self.dropout(x))))


def noting(network):
    return next(x for x in network.modules() if isinstance(x, Noting))


@pytest.fixture(scope="module")
def learner():
    learner = {"type": "ddpg", "actor": "test-modes", "critic": "test-modes", **SMALL}
    return collect({"learner": learner}, LINE, 40).agent.level.policy


def test_each_call_has_its_mode(learner):
    acting, own_loss, in_the_actors_loss = (False,) * 3, (True,) * 3, (True, True, False)
    assert noting(learner.actor).calls == {acting, own_loss}
    assert noting(learner.critics).calls == {acting, own_loss, in_the_actors_loss}
    assert noting(learner.target_critics).calls == {acting}


def test_batch_norm_learns_unless_its_author_froze_it_and_targets_follow(learner):
    online, target = noting(learner.critics), noting(learner.target_critics)
    assert online.norm.num_batches_tracked == learner.gradient_steps > 0
    assert torch.equal(target.norm.running_var, online.norm.running_var)
    assert online.fixed.num_batches_tracked == 0


def test_spectral_norm_holds(learner):
    assert torch.linalg.matrix_norm(noting(learner.actor).last.weight, 2) < 1.01


def test_a_run_with_dropout_and_batch_norm_resumes_exactly():
    assert resumes_exactly("ddpg", LINE, 50, 35, agent__learner__critic="test-modes")


def test_a_layer_keeps_the_mode_that_its_user_gives_it_later():
    network = nn.Sequential(nn.Dropout(), nn.Dropout())
    modes = Modes([network])
    network[0].eval()
    with modes.training():
        assert [x.training for x in network] == [False, True]
    network.train()
    with modes.training():
        assert network[0].training
    assert not network[0].training


@hrl.register("test-hand-written")
class HandWritten(hrl.Learner):
    class Config(hrl.ModuleConfig):
        critic: hrl.NetworkSlot = "test-modes"

    request = hrl.Request(batch_size=4, start=4)

    def setup(self):
        self.networks = [hrl.build_network(self, "critic", 1)]

    def update(self, batch):
        return {"value": self.networks[0](batch.inputs).mean(0)}


def test_a_hand_written_update_is_in_train_mode_with_a_network_that_a_default_names():
    agent = {"learner": {"type": "ddpg", **SMALL}, "modules": ["test-hand-written"]}
    training = collect(agent, LINE, 12)
    network = noting(training.agent.level.get("modules.0").networks[0])
    assert (True, True, True) in network.calls and not network.training
    assert "train/test-hand-written/value" in training.drain_metrics()


def test_a_target_follows_weights_whose_memory_has_moved():
    online = nn.GRU(1, 1)
    target = frozen_copy(online)
    polyak = Polyak(0.5, (target, online))
    for network, value in ((online, 3.0), (target, 1.0)):  # as cuDNN's flattening does
        for weight in network.parameters():
            weight.data = torch.full_like(weight, value)
    polyak.step()
    assert all((weight == 2).all() for weight in target.parameters())


def test_adam_equals_pytorchs_as_weights_are_frozen_and_unfrozen():
    ours, theirs = ([torch.ones(2, requires_grad=i == 0) for i in range(2)] for _ in range(2))
    adam, reference = Adam(ours, 0.1), torch.optim.Adam(theirs, 0.1)
    for learning in ([True, False], [True, True], [False, True], [True, True]):
        for weights in (ours, theirs):
            for weight, flag in zip(weights, learning, strict=True):
                weight.requires_grad_(flag)
        adam.set_parameters(ours)
        adam.minimize((ours[0] * ours[1]).square().sum())
        reference.zero_grad()
        (theirs[0] * theirs[1]).square().sum().backward()
        reference.step()
    assert torch.allclose(torch.stack(ours), torch.stack(theirs))


@hrl.register("test-own-rate")
class OwnRate(hrl.modules.DDPG):
    def learning_rate(self):
        return 1e-2 if self.gradient_steps < 3 else 1e-4


def test_an_overridden_learning_rate_resumes_exactly():
    assert resumes_exactly("ddpg", LINE, 60, 40, agent__learner__type="test-own-rate")


def test_batch_norm_on_a_batch_of_one_is_refused_with_the_fix():
    learner = {"type": "ddpg", "actor": "test-modes", **SMALL, "batch_size": 1}
    with pytest.raises(hrl.InputError, match=r"batch of one\. Raise its `batch_size`"):
        collect({"learner": learner}, LINE, 12)


@hrl.register("test-own-optimizer")
class OwnOptimizer(hrl.modules.DDPG):
    def setup(self):
        super().setup()
        self.actor_optimizer = torch.optim.SGD(self.actor.parameters(), lr=0.1, momentum=0.9)


@hrl.register("test-own-scheduler")
class OwnScheduler(OwnOptimizer):
    def setup(self):
        super().setup()
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.actor_optimizer, 3, 0.5)

    def update(self, batch):
        self.descend(batch)
        self.scheduler.step()


def test_a_users_own_optimizer_takes_the_steps_that_it_would_in_pytorch():
    learner, batch = learner_for("test-own-optimizer")
    actor = copy.deepcopy(learner.actor)
    reference = torch.optim.SGD(actor.parameters(), lr=0.1, momentum=0.9)
    for _ in range(3):
        learner.update(batch)
        for theirs, ours in zip(actor.parameters(), learner.actor.parameters(), strict=True):
            theirs.grad = ours.grad.clone()
            assert ours.grad.any() and not torch.equal(theirs, ours)
        reference.step()
        assert all(map(torch.equal, actor.parameters(), learner.actor.parameters()))


def test_a_users_own_optimizer_and_scheduler_resume_exactly():
    assert resumes_exactly("ddpg", LINE, 50, 35, agent__learner__type="test-own-scheduler")


def test_a_target_follows_a_network_that_is_pruned_later():
    learner, batch = learner_for("ddpg", layer_norm=True)
    prune.identity(learner.actor.norms[0], "weight")  # it moves the weight behind the bias
    learner.update(batch)
    online, target = learner.actor.norms[0], learner.target_actor.norms[0]
    assert torch.allclose(target.bias, online.bias, atol=0.05)


@hrl.register("test-listed")
class Listed(hrl.Learner):
    class Config(hrl.ModuleConfig):
        lr: float = 0.1
        logs_rows: bool = False

    request = hrl.Request(batch_size=4, start=4)

    def setup(self):
        self.heads = [nn.Linear(1, 1)]

    @hrl.loss(trains="heads")
    def head_loss(self, batch):
        value = self.heads[0](batch.reward[:, None])
        return (value - 9).square().mean(), {"rows": value} if self.config.logs_rows else {}


def test_a_network_that_is_replaced_within_a_list_is_trained():
    training = collect({"policy": "random", "modules": ["test-listed"]}, LINE, 8, num_envs=1)
    new = training.agent.level.get("modules.0").heads[0] = nn.Linear(1, 1)
    before = new.bias.item()
    training.advance()
    assert new.bias.item() > before


def test_logging_more_than_one_number_is_refused():
    module = {"type": "test-listed", "logs_rows": True}
    with pytest.raises(hrl.InputError, match="must log one number as `rows`"):
        collect({"policy": "random", "modules": [module]}, LINE, 8)
