import copy

import numpy as np
import pytest
import torch

import hrl
from hrl.config.resolve import resolve
from hrl.tools.video import drawing
from hrl.tools.video.film import VideoRequest, write_videos
from hrl.training.step import Training
from tests.support.tools import (
    COUNTING,
    IDLE,
    LINE,
    POINT,
    ROOT,
    collect,
    resumes_exactly,
    same,
    saved_state,
    stored_rows,
    train,
    weights,
)  # fmt: skip

BANDITS, ROOMS = "hrl/MovementBandits-v0", "hrl/FourRooms-v0"


@hrl.register("test-rollouts")
class Rollouts(hrl.Learner, hrl.modules.RandomPolicy):
    """Keeps the rollouts that it is given."""

    class Config(hrl.ModuleConfig):
        rollout: int = 4

    unsaved = ("given",)

    def setup(self):
        self.given = []

    @property
    def request(self):
        return hrl.Request(rollout=self.config.rollout)

    def update(self, batch):
        self.given.append(batch)
        return {}


@hrl.register("test-coin")
class Coin(hrl.Terminator, hrl.modules.RandomPolicy):
    def termination(self, inputs):
        return torch.full((len(inputs),), 0.2)


def over(below, **link):
    return {"learner": "test-rollouts", "link": {"type": "option", **link}, "below": below}


def test_every_row_is_in_one_rollout_in_order_and_the_ring_stays_short():
    training = collect(
        {"learner": {"type": "test-rollouts", "rollout": 9}}, COUNTING, 270, num_envs=3
    )
    given = training.agent.level.policy.given
    assert [len(batch.reward) for batch in given] == [9] * 30
    assert len(torch.cat([batch.inputs for batch in given]).unique(dim=0)) == 270
    for batch in given:
        goes_on = (batch.next_inputs[:-1] == batch.inputs[1:]).all(1)
        assert batch.continues.tolist() == [*goes_on.tolist(), False]
    assert training.agent.level.replay.length == 20


def test_a_command_that_is_open_when_a_rollout_closes_joins_the_next():
    training = collect(over({"policy": "random"}, period=3), COUNTING, 400, num_envs=4)
    given = training.agent.level.policy.given
    first, last = (
        torch.cat([getattr(b, name) for b in given]) for name in ("inputs", "next_inputs")
    )
    reward = torch.cat([batch.reward for batch in given])
    assert (last[:, 1] - first[:, 1] == reward).all()  # whole, though it spans an update
    assert len(first.unique(dim=0)) == len(first)
    for episode in first[:, 0].unique():  # and none is missing
        starts = first[first[:, 0] == episode, 1].tolist()
        assert starts == list(range(0, 3 * len(starts), 3))


def test_a_lower_rollout_does_not_run_on_into_another_option():
    training = collect(
        over({"learner": {"type": "test-rollouts", "rollout": 20}}, period=2), LINE, 20
    )
    (batch,) = training.agent.below.level.policy.given
    option = batch.inputs[:, -2:]
    assert (batch.next_inputs[:, -2:] == option).all()
    assert batch.continues[:-1].tolist() == (option[1:] == option[:-1]).all(1).tolist()
    assert not batch.continues[:-1].all()


@pytest.mark.parametrize("kind", ["ppo", "sac", "td3"])
def test_an_option_that_is_never_used_keeps_its_weights_and_all_share_a_normalizer(kind):
    soon = {"rollout": 10} if kind == "ppo" else {"start": 5, "batch_size": 8}
    below = {"learner": {"type": kind, "hidden": [4], **soon}, "normalizer": "running"}
    training = collect(over(below, options=3), POINT, env_kwargs={"dense": True})
    learner = training.agent.below.level.policy
    actor = learner.network.actor if kind == "ppo" else learner.actor
    before = copy.deepcopy(actor.members)
    training.agent.pin(training.carry, np.array([0]), np.array([1]))
    for _ in range(15):
        training.advance()
    kept = [
        (a.layers[0].weight == b.layers[0].weight).all()
        for a, b in zip(before, actor.members, strict=True)
    ]
    assert kept == [True, False, True]
    level = training.agent.below.level
    rows = stored_rows(level)
    assert level.inputs(rows.observation, rows.goal)[:, -3:].tolist() == [[0, 1, 0]] * 15


@pytest.mark.parametrize(("kind", "width"), [("option", 6), ("latent", 4)])
def test_options_see_the_goal_and_end_with_it_and_skills_do_not(kind, width):
    agent = {"policy": "random", "link": kind, "below": {"learner": IDLE, "explore": "warmup"}}
    training = collect(agent, POINT, 400, env_kwargs={"ends": True, "hit": 7})
    rows = stored_rows(training.agent.below.level)
    assert rows.observation.state.shape[1] == width
    assert (rows.reward == 7).any()
    assert (rows.terminated == (rows.reward == 7) & (kind == "option")).all()


def test_a_learned_end_is_a_coin_in_training_and_its_median_in_evaluation():
    agent = over({"policy": "test-coin"}, learned_end=True, period=None)
    training = collect(agent, COUNTING, 8000, num_envs=20, env_kwargs={"length": 10**6})
    lengths = torch.cat([batch.extras["duration"] for batch in training.agent.level.policy.given])
    assert lengths.float().mean() == pytest.approx(5, abs=0.3)
    assert (lengths == 1).float().mean() == pytest.approx(0.2, abs=0.03)
    result = train({"agent": agent}, LINE, 5, agent__link__period=None)
    assert result.evaluations[-1]["eval/option/length"] == 4  # 0.8^4 is the first power under 0.5


def test_the_master_of_the_option_critic_takes_the_option_of_highest_value():
    training = Training(resolve("option-critic", ["agent.explore=null"], env=ROOMS))
    training.agent.below.level.policy.network.critic.members[2].layers[-1].bias.data += 100
    training.advance()
    assert (training.agent.commands(training.carry, np.arange(16))[0] == 2).all()


@pytest.mark.parametrize("example", ["ppo_over_sac", "dqn_over_td3"])
def test_any_learner_over_any_in_yaml_alone_resumes_in_the_middle_of_a_command(example):
    assert resumes_exactly(ROOT / "examples" / f"{example}.yaml", num_envs=3)
    assert (
        min(
            train(ROOT / "examples" / f"{example}.yaml", steps=180).metrics[0][f"train/{x}updates"]
            for x in ("", "below/")
        )
        > 0
    )


@pytest.mark.parametrize("pause", [60, 75, 100], ids=["new task", "warm-up", "joint"])
def test_mlsh_resumes_exactly(pause):
    assert resumes_exactly("mlsh", BANDITS, pause=pause, eval__every=0)


def test_mlsh_with_dqn_sub_policies_resumes_exactly():
    assert resumes_exactly(ROOT / "examples" / "mlsh_dqn.yaml", BANDITS)


def test_each_task_has_a_fresh_master_and_in_its_warm_up_only_the_master_learns():
    overrides = {
        "num_envs": 1, "agent.phases.warmup": 40, "agent.phases.joint": 30,
        "agent.learner.rollout": 2, "agent.below.learner.rollout": 10,
    }  # fmt: skip
    training = Training(resolve("mlsh", overrides, env=BANDITS))
    master, below = training.agent.level.policy, training.agent.below

    def after(step):
        while training.step < step:
            training.advance()
        lower = [m.state_dict(without=["rng"]) for m in below.modules()]
        return master.steps, copy.deepcopy(lower), training.pool.options["task"]

    start, warm, joint, next_warm = (after(step) for step in (0, 40, 70, 110))
    assert [x[0] for x in (warm, joint, next_warm)] == [4, 6, 4]
    assert same(start[1], warm[1]) and same(joint[1], next_warm[1]) and not same(warm[1], joint[1])
    assert warm[2] == joint[2] != next_warm[2]
    assert below.level.replay.episode_start[0] == below.level.replay.head[0]  # cut with the task


def test_on_an_env_with_one_task_all_levels_simply_learn_together():
    row = train("mlsh", "CartPole-v1", 200).metrics[0]
    assert row["train/below/updates"] == 200 // 6
    assert row["train/updates"] >= 4


def test_adapting_a_copy_leaves_the_agent_alone_and_the_command_does_the_same():
    settings = {"agent.phases.trial_episodes": 3, "agent.phases.trials": 2}
    result = train("mlsh", BANDITS, 130, "scored", eval__every=40, **settings)
    train("mlsh", BANDITS, 130, "bare", eval__every=0, **settings)
    assert same(weights("scored"), weights("bare"))
    scores = hrl.evaluate("scored")
    assert all(scores[k[5:]] == x for k, x in result.evaluations[-1].items() if "/" in k)


def test_a_family_can_be_a_list_of_reset_options():
    cells = [{"goal": [1, 1]}, {"goal": [11, 11]}]
    overrides = {"agent.phases.tasks": cells, "agent.phases.unseen": [{"goal": [3, 6]}]}
    phases = Training(resolve("mlsh", overrides, env=ROOMS)).phases
    assert sorted(phases.at(step).options["goal"] for step in (0, 4000)) == [[1, 1], [11, 11]]
    assert [phase.options for phase, _ in phases.trials()] == [{"goal": [3, 6]}]


@pytest.mark.parametrize("method", ["diayn", "metra"])
def test_frozen_skills_never_change_under_a_new_master(method):
    train(method, out="skills")
    source = {"extends": str(ROOT / "examples" / f"master_over_{method}.yaml")}
    source["agent"] = {"below": {"load": "skills"}, "link": {"period": 2}}
    result = train(source, steps=150, out="master")
    assert result.metrics[0]["train/updates"] > 0
    learned, reused = saved_state("skills")["modules"], saved_state("master")["modules"]
    for module, part in (("learner", "actor"), ("learner", "critics"), ("normalizer", "moments")):
        path = f"agent.below.{module}"
        assert same(learned[path][part], reused[path][part])


def test_skills_that_train_on_keep_their_learned_reward():
    train("diayn", out="skills")
    train("diayn", steps=1, out="more", seed=1, agent__below__load="skills")
    old, new = (saved_state(x)["modules"]["agent.below.stages.0"] for x in ("skills", "more"))
    assert same(old["network"], new["network"])


def test_a_loaded_learner_begins_its_schedule_anew():
    lr = {"start": 0.01, "end": 0, "steps": 30}
    train("ppo", out="first", agent__learner__lr=lr)
    result = train("ppo", steps=6, agent__learner__lr=lr, agent__load="first")
    assert result.metrics[0]["train/lr"] == pytest.approx(0.01)


def test_an_agent_that_chose_its_goals_can_be_loaded_as_a_lower_level():
    train("mega", out="walker")
    agent = {"policy": "planner", "link": "subgoal", "below": {"load": "walker", "frozen": True}}
    assert collect(agent, steps=5).agent.below.level.get("goals") is None


def test_skills_under_options_still_see_the_position():
    below = {"policy": "random", "link": "latent", "below": {"learner": IDLE, "stages": "diayn"}}
    training = collect({"policy": "random", "link": "option", "below": below}, steps=5)
    level = training.agent.below.below.level
    seen = stored_rows(level).observation
    assert (level.listed("stages")[0].raw_inputs(seen) == seen.state[:, :2]).all()


def test_a_master_that_is_restarted_before_it_learns_is_refused():
    with pytest.raises(hrl.InputError, match="before its first update"):
        train("mlsh", BANDITS, agent__learner={"type": "dqn"})


def test_a_copy_that_adapts_draws_only_rows_of_its_own():
    from hrl.evaluation.adaptation import adapted_copies

    phases = {"type": "task-family", "restart": False, "trials": 1, "trial_episodes": 1}
    agent = {"learner": {**IDLE, "type": "dqn"}, "priorities": "prioritized", "phases": phases}
    training = collect(agent, BANDITS, 300)
    ((adapted, _),) = adapted_copies(training.config, training.agent, lambda: None)
    assert adapted.level.replay.columns["is_row"][adapted.level.get("priorities").draw(99)].all()


def test_the_best_of_a_family_is_scored_with_its_own_weights():
    from hrl.evaluation.stored import open_run

    train("mlsh", BANDITS, 50)
    train("mlsh", BANDITS, 130, eval__every=0)
    with open_run("run/best") as best, open_run("run") as latest:
        ours, theirs = (
            x.learning_agent()[1].below.level.policy.state_dict() for x in (best, latest)
        )
        assert same(ours["network"], best.agent.below.level.policy.state_dict()["network"])
        assert not same(ours["network"], theirs["network"])


def test_a_loaded_policy_keeps_to_the_skill_that_it_is_given():
    policy, seen = hrl.load_policy(train("diayn", LINE).path), np.array([0.3, 0.1])

    def actions(skill):
        policy.reset(skill)
        return {tuple(policy(seen)) for _ in range(10)}

    assert len(actions(2)) == 1
    assert actions(2) != actions(3)
    with pytest.raises(hrl.InputError, match="from 0 to 7"):
        policy.reset(8)


def test_a_video_has_a_timeline_and_a_grid_and_an_evaluation_a_picture():
    train("option-critic", ROOMS, 20, eval__max_steps=6)
    write_videos(VideoRequest("run", "frames.npy", {"video.episodes": 1}))
    frames = np.load("frames.npy").transpose(0, 2, 3, 1)
    assert tuple(frames[0, -1, 0]) in drawing.PALETTE[:4]
    assert (frames[0, -1, -1] == 225).all()  # not yet played
    assert all((frames[-1] == colour).all(-1).sum() > 500 for colour in drawing.PALETTE[:4])
    assert (hrl.train("run/config.yaml", out="run").path / "pictures/skills-000000020.png").exists()


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        ("ppo", ["agent.relabel=her"], "agent.relabel=null"),
        ("ppo", ["agent.explore=[gaussian]"], "agent.explore=null"),
        ("ppo", ["agent.priorities=prioritized"], "agent.priorities=null"),
        ("ppo", ["agent.learner.type=option-critic"], "learned_end: true"),
        ("ppo", ["agent.stages=[diayn]"], "link: latent"),
        ("hac", ["agent.below={learner: ppo}"], "test_rate=0"),
        ("hiro", ["agent.learner.type=ppo"], "learns on-policy"),
        ("mlsh", ["agent.link.learned_end=true"], "cannot learn that"),
        ("mlsh", ["agent.learner.type=sac"], "needs continuous actions"),
        ("mlsh", ["agent.below.phases=task-family"], "Move it to agent.phases"),
        ("mlsh", ["agent.below={learner: ddpg, explore: go-explore}"], "goals that are places"),
        ("hiro", ["agent.phases=task-family"], "pause that level"),
        ("diayn", ["agent.link.vector=true"], "vector=false"),
        ("diayn", ["agent.below.relabel=her"], "not a place"),
        ("diayn", ["agent.below.stages.0.entries=[9]"], "only 4"),
    ],
)
def test_what_cannot_be_right_is_refused_with_the_reason(source, overrides, message):
    with pytest.raises(hrl.InputError, match=message):
        Training(resolve(source, overrides, env=POINT))
