"""The built-in learners, on networks with dropout and BatchNorm."""

import numpy as np
import pytest
import torch
from torch import nn

import hrl
from hrl.core import registry
from tests.agent.test_network_modules import ABOVE, LEARNERS, ROLES
from tests.support.maths import policy_of
from tests.support.tools import BITS, LINE, POINT, collect, recorded, sample


@hrl.register("test-regularised")
class Regularised(hrl.Network):
    """It records whether each call had a gradient, and whether it was in train mode."""

    def setup(self):
        width, self.calls = self.sizes.inputs + self.sizes.action + self.sizes.level, set()
        self.norm, self.dropout = nn.BatchNorm1d(width), nn.Dropout(0.5)
        self.last = nn.Linear(width, self.sizes.outputs)

    def forward(self, inputs, action, level):
        self.calls.add((torch.is_grad_enabled(), self.dropout.training or self.norm.training))
        return self.last(self.dropout(self.norm(torch.cat([inputs, action, level], 1))))


def networks_in(module):
    """Each `Regularised` network of a module that learns, with its record cleared."""
    parents = [x for x in vars(module).values() if isinstance(x, nn.Module)]
    found = [x for parent in parents for x in parent.modules() if isinstance(x, Regularised)]
    for network in found:
        network.calls.clear()
    return [x for x in found if x.last.weight.requires_grad]


@pytest.mark.parametrize("kind", LEARNERS)
def test_train_mode_is_only_for_outputs_that_have_a_gradient(kind):
    fields = registry.lookup(kind).Config.model_fields
    settings = {"start": 4, "batch_size": 4, "rollout": 8, "epochs": 1, "subgoal_space": 3}
    settings |= dict.fromkeys(ROLES, "test-regularised")
    agent = {"learner": {"type": kind} | {key: settings[key] for key in settings.keys() & fields}}
    agent |= {"relabel": "her"} if kind in ("crl", "gciql", "gcivl", "hiql", "qrl") else {}
    agent = ABOVE[kind] | {"below": agent} if kind in ABOVE else agent
    env = BITS if kind in ("dqn", "iqn", "discrete-bcq") else POINT
    offline = kind in ("bc", "bcq", "discrete-bcq", "gciql", "gcivl", "hiql", "qrl")
    training = collect(agent, env, dataset=recorded(env, episodes=2) if offline else None)
    networks = networks_in([*training.agent.levels()][-1].level.policy)
    while training.step < (3 if offline else 44):
        training.advance()
    assert networks
    for network in networks:
        assert (True, True) in network.calls and (False, True) not in network.calls


@pytest.mark.parametrize("kind", ["icm", "diayn", "metra"])
def test_a_learned_reward_scores_batches_in_eval_mode(kind):
    stage = {"type": kind, "encoder": "test-regularised", "start": 4, "updates_per_step": 1}
    agent = {"learner": {"type": "ddpg", "hidden": [4], "start": 4}, "stages": [stage]}
    training = collect({"policy": "random", "link": "latent", "below": agent}, POINT)
    (network,) = networks_in(training.agent.below.level.get("stages.0"))
    while training.step < 12:
        training.advance()
    assert network.calls == {(True, True), (False, False)}


def test_ppo_stores_the_log_probability_of_the_policy_that_acted():
    config = {"type": "ppo", "actor": "test-regularised", "rollout": 8, "epochs": 1}
    training = collect({"learner": config}, LINE, 8)
    learner, rollouts = training.agent.level.policy, []
    learner.update = lambda batch: rollouts.append(batch) or {}
    while not rollouts:
        training.advance()
    extras, params = rollouts[0].extras, learner.policy_params(rollouts[0].inputs).detach().numpy()
    params[:, 2:] = params[:, 2:].clip(-4.5, 1.5)
    assert extras["log_prob"] == pytest.approx(policy_of(params, extras["sample"])[0], abs=1e-4)


@hrl.register("test-own-update")
class OwnUpdate(hrl.modules.PPO):
    def update(self, batch):
        return super().update(batch)


def test_advantages_come_from_eval_mode_even_inside_a_users_update():
    config = {"type": "test-own-update", "critic": "test-regularised", "rollout": 8, "epochs": 1}
    training = collect({"learner": config}, LINE)
    (network,) = networks_in(training.agent.level.policy)
    while training.step < 9:
        training.advance()
    assert network.calls == {(True, True), (False, False)}


@hrl.register("test-own-actor-loss")
class OwnActorLoss(hrl.modules.DDPG):
    def actor_loss(self, batch):
        batch.outputs["action"] = action = self.propose(self.actor, batch.inputs)
        return -self.critics(batch.inputs, action).mean()


@pytest.mark.parametrize("optional", [False, True])
def test_the_q_filter_works_under_a_subclass_with_its_own_actor_loss(optional):
    term = {"type": "cloning", "rows": "all", "only_better": True, "optional": optional}
    config = {"type": "test-own-actor-loss", "hidden": [8], "start": 10**9, "lr": 1e-9}
    training = collect({"learner": config, "losses": [term], "explore": "warmup"}, LINE, 30)
    learner, batch = training.agent.level.policy, sample(training, 64)
    with torch.no_grad():
        (action,) = learner.propose(learner.actor, batch.inputs)
        (stored_q,), (q,) = (learner.critics(batch.inputs, x) for x in (batch.action, action))
    expected = np.mean(((action - batch.action).square().mean(1) * (stored_q > q)).numpy())
    assert learner.update(batch)["cloning"] == pytest.approx(expected, 1e-4) and expected > 0


def test_an_optional_q_filter_with_no_critic_is_left_out_with_a_notice(caplog):
    term = {"type": "cloning", "rows": "all", "only_better": True, "optional": True}
    with caplog.at_level("INFO", "hrl"):
        training = collect({"learner": "crl", "relabel": "her", "losses": [term]})
    assert not training.agent.level.listed("losses") and "left out" in caplog.text
