"""No module does nothing in silence, and no size eats the machine."""

import pytest
import torch

import hrl
from hrl import presets
from hrl.agent.audit import idle_modules
from hrl.config.resolve import resolve
from hrl.training.step import Training
from tests.support.tools import ANT, BITS, LINE, OFFLINE, POINT, recorded, train


@hrl.register("test-untrained")
class Untrained(hrl.LossTerm):
    def setup(self):
        self.head = torch.nn.Linear(2, 1)

    def loss(self, action, batch):
        return self.head(action.detach()).mean()


@pytest.mark.parametrize(
    ("preset", "override", "message"),
    [
        ("ddpg", "agent.modules=her", r"\(her\) is a Relabeler, .* Move it to agent.relabel"),
        ("ddpg", "agent.modules=rnd", "Move it to agent.stages"),
        ("her", "agent.modules=rnd", "Move it to agent.stages"),
        ("ddpg", "agent.modules=prioritized", "Move it to agent.priorities"),
        ("ddpg", "agent.modules=min-density", "Move it to agent.goals"),
        ("ddpg", "agent.modules=gaussian", "Move it to agent.explore"),
        ("ddpg", "agent.modules=dyna", "Move it to agent.sources"),
        ("planner", "agent.stages=reward-scale", "its level has no learner"),
    ],
)
def test_a_module_in_the_wrong_slot_stops_a_new_run(preset, override, message):
    with pytest.raises(hrl.InputError, match=message):
        hrl.train(preset, POINT, steps=10, wandb="off", overrides=[override, "num_envs=1"])


@pytest.mark.parametrize(
    ("preset", "overrides", "notice"),
    [
        ("ddpg", "agent.modules=sac", "Move it to agent.learner"),
        ("ddpg", "agent.frozen=true", "(ddpg) is frozen with the random weights"),
        ("ddpg", "agent.modules=kde", "(kde) does nothing"),
        ("mega", "agent.modules=[kde,histogram]", "agent.modules.1 (histogram) does nothing"),
        ("ddpg", "agent.losses=cloning", "(cloning) does nothing in a run with no dataset"),
        ("crl", "agent.stages=rnd agent.losses=null", "(rnd) does nothing through rewards"),
        ("ddpg", "agent.losses=test-untrained", "`head`, which no loss trains"),
    ],
)
def test_a_module_that_would_do_nothing_is_named(preset, overrides, notice):
    (said,) = Training(resolve(preset, [*overrides.split(), "num_envs=1"], env=POINT)).notices
    assert notice in said


@pytest.mark.parametrize("link", ["subgoal", "option", "latent"])
def test_a_link_among_the_other_modules_is_refused(link):
    with pytest.raises(hrl.InputError, match=r"Move it to agent\.link"):
        Training(resolve("ddpg", [f"agent.modules={link}"], env=POINT))


def test_a_goal_selector_is_named_only_if_no_episode_is_ever_played():
    settings = {"num_envs": 1, "dataset": recorded()}
    (said,) = Training(resolve("mega", settings, env=POINT)).notices
    assert "does nothing on a dataset alone" in said
    assert not Training(resolve("mega", settings | {"data.offline_steps": 5}, env=POINT)).notices


def test_no_preset_has_an_idle_module():
    for preset in presets.files():
        env = BITS if preset in ("dqn", "dqn-her", "iqn", "drqn", "discrete-bcq") else POINT
        env = {"dyna-sac": LINE, "legged-planner": ANT}.get(preset, env)
        data = recorded(env, f"{env[-3:]}.h5", 1) if preset in OFFLINE else None
        changes = {"num_envs": 1, "dataset": data}
        if preset == "language-her":
            env, changes["task.encoders.text"] = "BabyAI-GoToLocalS5N2-v0", "words"
        config = resolve(preset, changes, env=env)
        assert not [*idle_modules(Training(config).agent, offline=bool(data))], preset


def test_a_term_with_no_gradient_is_refused():
    with pytest.raises(hrl.InputError, match=r"untrained\) has no gradient from `loss` to actor"):
        train("ddpg", steps=20, agent__losses="test-untrained")


def test_a_learner_that_never_updated_is_named(caplog):
    train("hiro", steps=20, agent__learner__start=500)
    assert "agent.learner (td3) made no update: its level stored 3 decisions" in caplog.text
    assert "waits for 504" in caplog.text  # one update for four decisions, after the first 500


@pytest.mark.parametrize(
    "override",
    [
        "learner.hidden=[30000,30000]", "learner.batch_size=1e9", "learner.critics=1e9",
        "learner.proposals=1e9", "goals.candidates=1e9", "learner.updates_per_step=1e9",
        "learner.n_step=1e9", "learner={type: pcl, path: 1e9}",
        "stages={type: self-imitation, ahead: 1e9}",
        "learner={type: td3, hidden: [4000, 4000], critics: 100, batch_size: 1}",
        "learner={type: td3, hidden: [4000], batch_size: 1e6}",
    ],
)  # fmt: skip
def test_a_size_past_its_limit_is_refused(override):
    with pytest.raises(hrl.InputError, match=r"the limit is [\d,]+|less than or equal to \d+"):
        Training(resolve("mega", [f"agent.{override}"], env=POINT))


def test_a_rollout_that_does_not_fit_in_memory_is_blamed_and_not_the_capacity():
    with pytest.raises(hrl.InputError, match=r"Lower agent\.learner\.rollout"):
        Training(resolve("ppo", ["agent.learner.rollout=1e12"], env=POINT))
