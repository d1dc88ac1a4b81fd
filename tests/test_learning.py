"""Agents learn tasks that need them. Most take a minute or more: run them with `make slow`."""

from pathlib import Path

import pytest

import hrl
from experiments import catalogue
from tests.support.tools import BITS, POINT, ROOT, recorded


def learns(source, env, steps, metric="eval/success_any", target=0.9, **overrides):
    settings = {"video.every": 0, "eval.every": steps // 8, "eval.episodes": 30}
    result = hrl.train(
        source, env, steps=steps, seed=7, out="run", wandb="off", quiet=True,
        overrides=settings | {key.replace("__", "."): x for key, x in overrides.items()},
        until=lambda rows: rows[-1][metric] >= target,
    )  # fmt: skip
    return result.evaluations[-1][metric] >= target


@pytest.mark.parametrize(
    "kwargs",
    [
        {"miss": -1, "hit": 0},
        {"miss": 0, "hit": 1, "ends": True},
        {"miss": 0, "hit": 0.001, "unit": 1000},
        {"miss": -500, "hit": 0, "ends": True, "unit": 0.001},
    ],
)
def test_one_preset_learns_whatever_the_pay_the_ending_and_the_units(kwargs):
    assert learns("her", POINT, 3200, env_kwargs=kwargs)


def test_dqn_with_hindsight_flips_bits():
    assert learns("dqn-her", BITS, 16_000, env_kwargs={"bits": 10})


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["her", "ddpg-her", "td3-her", "sac-her", "hac", "crl"])
def test_fetch_reach(preset):
    assert learns(preset, "FetchReach-v4", 60_000 if preset == "hac" else 24_000, "eval/success")


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["ddpg", "td3", "sac"])
def test_pendulum(preset):
    assert learns(preset, "Pendulum-v1", 20_000, "eval/return", -200)


@pytest.mark.slow
def test_cart_pole():
    assert learns("dqn", "CartPole-v1", 60_000, "eval/return", 400)


@pytest.mark.slow
def test_hiro_needs_no_goals():
    assert learns(
        "hiro", "tests.support.envs:Line", 40_000, "eval/return", -10, agent__link__period=4
    )


@pytest.mark.slow
@pytest.mark.parametrize("edges", ["travelled", "critic"])
def test_the_planner_finds_its_way_round_a_wall(edges):
    far = {"reset_cell": [1, 1], "goal_cell": [3, 1]}
    source = "planner" if edges == "travelled" else ROOT / "examples" / "critic_planner.yaml"
    assert learns(
        source, "PointMaze_UMaze-v3", 80_000, "eval/far/success_any",
        eval__scenarios={"far": far}, eval__env_kwargs={"continuing_task": False},
    )  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("offline", [False, True])
def test_the_latent_planner_crosses_rooms_with_discrete_actions(offline):
    data = {"dataset": recorded("hrl/FourRooms-v0", episodes=100)} if offline else {}
    assert learns("latent-planner", "hrl/FourRooms-v0", 5_000 if offline else 15_000, **data)


@pytest.mark.slow
def test_the_latent_planner_steers_a_ball_online():
    assert learns("latent-planner", "PointMaze_Medium-v3", 40_000)


def test_ppo_balances_the_pole():
    assert learns("ppo", "CartPole-v1", 24_000, "eval/return", 475, eval__episodes=5)


@pytest.mark.slow
def test_ppo_swings_up():
    assert learns("ppo", "Pendulum-v1", 120_000, "eval/return", -250)


@pytest.mark.slow
def test_option_critic_crosses_four_rooms():
    assert learns("option-critic", "hrl/FourRooms-v0", 160_000)


@pytest.mark.slow
def test_a_fresh_master_adapts_to_unseen_bandits():
    assert learns(
        "mlsh", "hrl/MovementBandits-v0", 800_000, "eval/return", 0.8,
        eval__env_kwargs={"share_of_best": True},
    )  # fmt: skip


@pytest.mark.slow
def test_diayn_learns_skills_that_can_be_told_apart():
    metric, start = "eval/below/diayn/accuracy", {"reset_cell": [2, 3]}
    assert learns("diayn", "PointMaze_Open-v3", 100_000, metric, reset_options=start)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["mega", "omega", "skew-fit"])
def test_chosen_goals_lead_to_a_far_goal(preset):
    assert learns(preset, "hrl/WallMaze-v0", 100_000, env_kwargs={"size": 6, "distance": 14})


@pytest.mark.slow
def test_goals_of_intermediate_difficulty_lead_there_too():
    maze = {"size": 6, "distance": 14}
    assert learns("mega", "hrl/WallMaze-v0", 100_000, env_kwargs=maze, agent__goals="intermediate")


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["pg", "actor-critic", "a2c", "iqn", "acer", "pcl"])
def test_a_baseline_balances_the_pole(preset):
    settings = {"eval__every": 4000, "eval__episodes": 10}
    assert learns(preset, "CartPole-v1", 150_000, "eval/return", 400, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["drqn", "acer", "a2c", "mlsh"])
def test_a_baseline_finds_a_goal_that_random_actions_miss(preset):
    assert learns(preset, "Acrobot-v1", 80_000, "eval/return", -150, eval__episodes=10)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["drqn", "ppo-recurrent"])
def test_a_memory_recalls_a_cue(preset):
    assert learns(preset, "hrl/Recall-v0", 16_000, "eval/success")


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["crossq", "xqc"])
def test_batch_normalised_critics_swing_up(preset):
    assert learns(preset, "Pendulum-v1", 12_000, "eval/return", -200)


@pytest.mark.slow
def test_a_model_swings_up_in_few_steps():
    assert learns("dyna-sac", "Pendulum-v1", 3200, "eval/return", -200)


OPTION_VALUES = {"type": "option-values", "steps": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "more"),
    [
        ("gciql", {}),
        ("gciql", {"agent__stages": [OPTION_VALUES, "value-range"], "agent__learner__n_step": 1}),
        ("gcivl", {}),
        ("qrl", {}),
        ("play", {"agent__link__period": 2}),
        ("crl", {}),
        ("hiql", {}),
        ("hiql", {"agent__below__learner__subgoal_space": 4}),
    ],
)
def test_random_walks_teach_the_way_to_any_goal(preset, more):
    assert learns(preset, POINT, 4000, dataset=recorded(episodes=300), **more)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["offline_pendulum", "offline_cart_pole"])
def test_batch_constrained_learners_beat_mixed_data(name):
    experiment = catalogue()[name][1]
    variant = experiment.variants[0]
    data = variant.dataset.path(Path(), quick=False)
    assert learns(variant.source, variant.env, 8000, "eval/return", experiment.target, dataset=data)
