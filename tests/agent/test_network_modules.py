"""A registered network takes any role in any learner."""

import numpy as np
import pytest
import torch

import hrl
from hrl.core import registry
from tests.support.tools import BITS, POINT, collect, recorded, train


@hrl.register("test-apart")
class Apart(hrl.Network):
    def setup(self):
        sizes = self.sizes
        width = sizes.state + sizes.goal + sizes.action + sizes.level
        self.layer = torch.nn.Linear(width, sizes.outputs)

    def forward(self, state, goal, action, level):
        return self.layer(torch.cat([state, goal, action, level], 1))


@hrl.register("test-shown")
class Shown(hrl.Network):
    def setup(self):
        self.layer, self.seen = torch.nn.Linear(1, self.sizes.outputs), {}

    def forward(self, difference, action, goal, achieved, state):
        self.seen |= {name: x for name, x in locals().items() if name != "self"}
        return self.layer(state[:, :1])


ROLES = ("actor", "upper_actor", "critic", "value", "encoder")
LEARNERS = [
    name
    for name, cls in registry.modules().items()
    if issubclass(cls, hrl.Learner) and issubclass(cls, hrl.Policy) and "hrl." in cls.__module__
]
ABOVE = {
    "hiql": {"policy": "hiql-subgoal", "link": {"type": "subgoal", "period": 3}},
    "option-critic": {
        "policy": "best-option",
        "link": {"type": "option", "learned_end": True},
        "explore": {"type": "epsilon", "p": 1},
    },
}


@pytest.mark.parametrize("kind", LEARNERS)
def test_every_network_of_every_learner_can_be_replaced_and_is_trained(kind):
    fields = registry.lookup(kind).Config.model_fields
    tiny = {"start": 4, "batch_size": 4, "rollout": 8, "epochs": 1, "subgoal_space": 3}
    learner = {
        key: x for key, x in (tiny | dict.fromkeys(ROLES, "test-apart")).items() if key in fields
    }
    agent, env = {"learner": {"type": kind, **learner}}, BITS if "dqn" in kind else POINT
    env = BITS if kind in ("iqn", "discrete-bcq") else env
    agent |= {"relabel": "her"} if kind in ("crl", "gciql", "gcivl", "hiql", "qrl") else {}
    agent |= {"explore": "gaussian"} if kind in ("awr", "weighted-bc") else {}
    agent = ABOVE[kind] | {"below": agent} if kind in ABOVE else agent
    offline = kind in ("bc", "bcq", "discrete-bcq", "gciql", "gcivl", "hiql", "qrl")
    training = collect(agent, env, dataset=recorded(env, episodes=2) if offline else None)
    module = [*training.agent.levels()][-1].level.policy
    networks = [x for x in vars(module).values() if isinstance(x, torch.nn.Module)]
    made = [x for network in networks for x in network.modules() if isinstance(x, Apart)]
    assert sum(x.layer.weight.requires_grad for x in made) >= len(learner.keys() & {*ROLES}) > 0
    before = [x.layer.weight.clone() for x in made]
    while training.step < (3 if offline else 44):
        training.advance()
    assert all((x.layer.weight != old).any() for x, old in zip(made, before, strict=True))


def test_a_network_gets_its_arguments_by_name():
    agent = {"learner": {"type": "ddpg", "critic": "test-shown"}}
    agent["goal_inputs"] = ["difference", "achieved", "goal"]
    level = collect(agent).agent.level
    seen = hrl.Observation.zeros(level.spec, 1).replace(
        state=np.float32([[1, 2]]), achieved_goal=np.float32([[3, 4]])
    )
    level.policy.critics(level.inputs(seen, np.float32([[10, 20]])), torch.tensor([[0.5, -0.5]]))
    given = {k: x[0].tolist() for k, x in level.policy.critics.members[0].network.seen.items()}
    assert given == {
        "state": [1, 2, 3, 4], "achieved": [3, 4], "goal": [10, 20], "difference": [7, 16],
        "action": [0.5, -0.5],
    }  # fmt: skip


@pytest.mark.parametrize(
    ("preset", "env", "key"),
    [
        ("hiro", POINT, "agent__below__learner__critic"),
        ("drqn", BITS, "agent__learner__critic"),
        ("dqn", "hrl/Catch-v0", "agent__learner__critic"),
        ("diayn", POINT, "agent__below__learner__actor"),
    ],
)
def test_it_works_at_any_level_and_behind_a_memory_or_an_image_encoder(preset, env, key):
    assert train(preset, env, 30, **{key: "test-apart"}).step == 30
    hrl.load_policy("run")


def test_a_policy_loads_without_the_code_of_its_critic(monkeypatch):
    train(steps=10, agent__learner__critic="test-apart")
    monkeypatch.delitem(registry._modules, "test-apart")
    seen = dict.fromkeys(("observation", "achieved_goal", "desired_goal"), np.zeros(2))
    assert hrl.load_policy("run")(seen).shape == (2,)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, state: state, "is given `action` here"),
        (lambda self, stat, action: stat, "Did you mean 'state'"),
        (lambda self, state, action: state, r"must return \[B, sizes.outputs\], here \[3, 1\]"),
        (lambda self, difference, action: action, "Add it to agent.goal_inputs"),
        (lambda self, state, action: state @ action, "failed on inputs of widths"),
    ],
)
def test_a_network_that_does_not_fit_is_named(forward, message):
    hrl.register("test-unfit")(type("Unfit", (hrl.Network,), {"forward": forward}))
    with pytest.raises(hrl.InputError, match=rf"agent.learner.critic \(test-unfit\).*{message}"):
        collect({"learner": {"type": "ddpg", "critic": "test-unfit"}})
