"""OGBench by its own names: its files, its protocol, and its datasets made here."""

import json
import shutil
import urllib.error
from pathlib import Path

import numpy as np
import pytest

import hrl
from hrl.config import ogbench_files
from hrl.config.resolve import resolve
from hrl.core import code
from hrl.envs.adapters import ogbench_names
from hrl.envs.adapters.ogbench import is_id
from hrl.envs.make import make_env
from hrl.envs.scripted import recipes
from hrl.tools.datasets.make import make
from tests.support.tools import IDLE, as_arguments, collect, names_in, small, stored_rows, train

ogbench = pytest.importorskip("ogbench", reason="the ogbench extra needs Python 3.12 or earlier")
NAME = "pointmaze-medium-stitch-v0"
PUBLISHED_FOLDER, DOWNLOAD = ogbench_files.FOLDER, ogbench_files._download
BRIEF = {"eval.episodes": 1, "eval.max_steps": 3, "video.every": 0, "wandb.mode": "off"}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return make(NAME, 6, out=tmp_path_factory.mktemp("made") / "made.npz", workers=1)


def as_published(made, path):
    """The same arrays, with no mark of hrl."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{key: x for key, x in np.load(made).items() if not key.startswith("hrl_")})
    return str(path)


def note_of(run="run"):
    return json.loads(Path(run, "run.json").read_text()).get("data_note")


def brief(env=NAME, **more):
    return train("gcbc", env, 2, eval__max_steps=3, **more)


def test_every_name_means_the_env_and_the_file_that_it_does_to_the_package(monkeypatch):
    asked = []
    monkeypatch.setattr("gymnasium.make", lambda env: asked.append(env))
    monkeypatch.setattr("ogbench.utils.download_datasets", lambda names, _: {}[names[0]])
    assert Path(ogbench.utils.DEFAULT_DATASET_DIR) == PUBLISHED_FOLDER
    assert len(set(ogbench_names.DATASETS)) == 85
    for dataset in ogbench_names.DATASETS:
        tasks = ["", "-singletask", "-singletask-task5"][: 1 if "powder" in dataset else 3]
        for text in (dataset.replace("-v0", f"{task}-v0") for task in tasks):
            with pytest.raises(KeyError) as file:
                ogbench.make_env_and_datasets(text)
            name = ogbench_names.read(text)
            assert (name.env, name.dataset) == (asked[-1], file.value.args[0])
            assert name.env in ogbench.utils.gymnasium.registry and is_id(name.env)
    for env in ("pointmaze-large-v0", "cube-single-singletask-task1-v0", "FetchPush-v4", None):
        assert ogbench_names.read(env) is None


def test_the_protocol_is_five_tasks_of_fifty_episodes_and_a_config_may_change_it():
    own = resolve("hiql", env=NAME).eval
    assert own.episodes == 50 and own.tasks == {f"task{n}": {"task_id": n} for n in range(1, 6)}
    single = resolve("bcq", env="cube-double-play-singletask-task2-v0")
    assert (single.eval.episodes, single.eval.tasks) == (50, {})
    assert Path(single.dataset).name == "cube-double-play-v0.npz"
    changed = resolve("her", ["eval.episodes=3", "dataset=null"], env=NAME)
    assert (changed.eval.episodes, len(changed.eval.tasks), changed.dataset) == (3, 5, None)
    with pytest.raises(hrl.InputError, match="both a task and another scenario"):
        resolve("her", ["eval.scenarios.task1.task_id=2"], env=NAME)


def test_each_task_is_scored_by_the_env_and_success_is_their_mean(made, monkeypatch):
    maze = make_env(NAME).unwrapped

    def act(self, moment, carry):
        """It takes the shortest way, but only to the goals of tasks 3 to 5, in the left half."""
        here, goal = moment.observation.achieved_goal[0], moment.goal[0]
        cell = maze.get_oracle_subgoal(here, goal)[0]
        target = goal if np.abs(goal - here).max() < 2 else cell
        return hrl.Decision((goal[0] < 10) * (target - here)[None])

    monkeypatch.setattr(hrl.modules.BC, "act", act)
    settings = {"eval__episodes": 1, "eval__max_steps": 250, "eval__scenarios__far__task_id": 1}
    row = train("gcbc", NAME, 1, dataset=made, **settings).evaluations[-1]
    assert [row[f"eval/task{n}/success"] for n in range(1, 6)] == [0, 0, 1, 1, 1]
    assert row["eval/success"] == row["eval/success_any"] == 0.6 and row["eval/far/success"] == 0
    assert hrl.evaluate("run")["task3/length"] == row["eval/task3/length"] < 250
    assert "task1/success" not in hrl.evaluate("run", env="pointmaze-medium-v0")


def test_the_published_file_is_fetched_once_through_the_package_and_gets_no_note(made, monkeypatch):
    asked = []

    def fetch(names, folder):
        asked.append(names)
        for end in (".npz", "-val.npz"):
            as_published(made, Path(folder, names[0] + end))

    monkeypatch.setattr(ogbench, "download_datasets", fetch)
    monkeypatch.setattr(ogbench_files, "_download", DOWNLOAD)
    brief(), brief(out="again")
    assert asked == [[NAME]] and note_of() is None
    assert names_in(ogbench_files.FOLDER) == [f"{NAME}-val.npz", f"{NAME}.npz"]


@pytest.mark.parametrize("fault", ["no network", "cut short"])
def test_a_failed_fetch_names_the_command_after_which_the_run_works(fault, hrl_main, monkeypatch):
    def fetch(name, folder):
        Path(folder, f"{name}.npz").write_bytes(b"PK\x03\x04")
        if fault == "no network":
            raise urllib.error.URLError("no route")

    monkeypatch.setattr(ogbench_files, "_download", fetch)
    line = ["train", "gcbc", "--steps=2", "--out=run", *as_arguments(BRIEF | small("gcbc"))]
    status, _, errors = hrl_main(*line, "--env", NAME)
    assert status == 2 and f"`hrl data make {NAME}`" in errors
    assert not Path("run").exists() and not names_in(ogbench_files.FOLDER)
    assert hrl_main("data", "make", NAME, "--episodes=1", "--seed=4")[0] == 0
    assert names_in(ogbench_files.FOLDER) == ["made-by-hrl"]
    status, _, errors = hrl_main(*line, "--env", NAME)
    assert status == 0 and note_of() in errors
    assert "not OGBench's published file: 1 of the recipe's 5,000 episodes, seed 4" in note_of()
    with pytest.raises(hrl.InputError, match="Try again, or download it"):
        ogbench_files.fetch_if_missing(
            ant := "antmaze-large-stitch-v0", Path(resolve("bc", env=ant).dataset)
        )


def test_other_data_is_never_passed_off_as_the_published_file(made):
    ogbench_files.FOLDER.mkdir()
    shutil.copy(made, ogbench_files.FOLDER / f"{NAME}.npz")
    joined = hrl.save_dataset([hrl.save_dataset(made, "a.h5"), made], "b.npz")
    plain = as_published(made, "mine.npz")
    cases = [
        (NAME, {}, "made by `hrl data make`"),
        ("pointmaze-medium-v0", {"dataset": joined}, "Joined from 2 datasets. pointmaze"),
        (NAME, {"dataset": plain}, "mine.npz, not OGBench's published"),
        (NAME, {"dataset": hrl.save_dataset(plain, f"{NAME}.npz")}, "not OGBench's published"),
    ]
    for number, (env, data, said) in enumerate(cases):
        brief(env, out=str(number), eval__every=0, **data)
        assert said in note_of(str(number))
    with pytest.raises(hrl.InputError, match=f"holds {NAME}, and the env is pointmaze-large"):
        brief("pointmaze-large-stitch-v0", dataset=made)


def test_a_single_task_has_the_rewards_and_masks_that_the_package_gives_it():
    single = "pointmaze-medium-navigate-singletask-task4-v0"
    path = str(make(single, 12, workers=1))
    shutil.copy(path, path.replace(".npz", "-val.npz"))
    theirs = ogbench.make_env_and_datasets(single, dataset_path=path)[1]
    ours = stored_rows(collect({"learner": IDLE}, single).agent.level)
    assert 0 < (theirs["masks"] == 0).sum() < 1000
    assert (ours.reward == theirs["rewards"]).all() and (ours.terminated != theirs["masks"]).all()
    assert (ours.next_observation.state == theirs["next_observations"]).all()
    np.savez("bare.npz", **{x: np.load(path)[x] for x in ("observations", "actions", "terminals")})
    with pytest.raises(hrl.InputError, match="no rewards, and no `qpos`"):
        collect({"learner": IDLE}, single, dataset="bare.npz")


def test_stitch_episodes_go_four_cells_and_stay(made):
    data, maze = (
        ogbench.load_dataset(made, add_info=True),
        recipes.recipe_for(ogbench_names.read(NAME)),
    )
    assert data["observations"].shape == (6 * 200, 2) and data["terminals"].sum() == 6
    assert (data["qpos"] == data["observations"]).all() and np.abs(data["actions"]).max() == 1
    for path in data["observations"].reshape(6, 200, 2):
        steps = maze.inner.get_oracle_subgoal(path[0], path[-1])[1]
        assert steps[maze.inner.xy_to_ij(path[0])] == 4 and np.ptp(path[-50:], axis=0).max() < 1.5


def test_navigate_stops_in_no_straight_hallway_and_goes_on_from_each_goal():
    maze = recipes.recipe_for(ogbench_names.read("pointmaze-medium-navigate-v0"))
    hallways = set(map(tuple, maze.cells.tolist())) - set(map(tuple, maze.goal_cells.tolist()))
    assert hallways == {(3, 3), (4, 5), (5, 1), (5, 6), (6, 2)}
    table = maze.episode(0)
    assert np.ptp(table["observations"][-300:], axis=0).max() > 4
    assert 0.3 < np.abs(table["actions"]).min(1).mean() < 0.45  # noise of 0.5 across the way


@pytest.mark.parametrize(
    "dataset",
    ["cube-single-play-v0"]
    + [
        pytest.param(f"{x}-v0", marks=pytest.mark.slow)
        for x in (
            "cube-double-noisy",
            "scene-play",
            "scene-noisy",
            "puzzle-3x3-play",
            "puzzle-3x3-noisy",
        )
    ],
)
def test_the_oracles_move_things_and_a_seed_repeats_an_episode(dataset, monkeypatch):
    monkeypatch.setattr(recipes, "size_of", lambda name: (1, 120))
    recipe = recipes.recipe_for(name := ogbench_names.read(dataset))
    table, other, again = (recipe.episode(seed) for seed in (0, 1, 0))
    assert all((table[key] == again[key]).all() for key in table)
    assert (table["actions"] != other["actions"]).any() and np.abs(table["actions"]).max() <= 1
    assert ("button_states" in table) == recipes.has_buttons(name)
    things = table["button_states"] if "puzzle" in dataset else table["qpos"][:, 14:]
    assert np.ptp(things, axis=0).max() > 0.1


@pytest.mark.slow
def test_the_number_of_workers_changes_nothing(made):
    other = np.load(make(NAME, 6, out="two.npz", workers=2))
    assert all((x == other[key]).all() for key, x in np.load(made).items())
    assert names_in() == ["two.npz"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data", "make", "pointmaze-large-v0"], "Did you mean 'pointmaze-large-stitch-v0'"),
        (["data", "make", "antmaze-large-navigate-v0"], "only point-maze, cube, scene and puzzle"),
        (["data", "make", NAME, "--out=a.h5"], "should end in .npz"),
        (["data", "make", NAME, "--out=taken.npz"], "exists already"),
        (["train", "gcbc", "--env=pointmaze-large-stich-v0"], "'pointmaze-large-stitch-v0'"),
        (["train", "gcbc", "--env=visual-scene-play-oraclerep-v0"], "Use visual-scene-play-v0"),
    ],
)
def test_bad_input_is_refused(arguments, message, hrl_main):
    Path("taken.npz").touch()
    status, _, errors = hrl_main(*arguments)
    assert status == 2 and message in errors and names_in() == ["taken.npz"]


@pytest.mark.parametrize("preset", ["gcbc", "hiql"])
def test_goals_that_the_data_achieved_are_not_stored_again(made, preset):
    agent = resolve(preset).agent.model_dump(mode="json")
    host = [*collect(agent, NAME, dataset=str(made)).agent.levels()][-1].level
    rows = stored_rows(host)
    seen = np.load(made)["observations"].reshape(6, 201, 2)
    later = np.minimum(np.arange(200) + (25 if preset == "hiql" else 200), 200)
    assert (rows.goal == seen[:, later].reshape(-1, 2)).all()
    assert (rows.next_goal[rows.cut] == seen[:, -1]).all() and not host.replay.columns["goal"].any()
    assert host.replay.host_bytes(host.spec)[0] == 6 * 201 * (8 + 8 + 28)


def test_a_dataset_that_would_not_fit_is_refused_with_the_rows_that_would(made, monkeypatch):
    monkeypatch.setattr("hrl.core.machine.memory", lambda: 44_000)
    with pytest.raises(hrl.InputError, match=r"1,206 rows would need .* At most 1,000 rows fit"):
        brief(dataset=made)


ALPHAS = {
    "pointmaze-large-navigate": (10, 0.003, 0.0003, 0.03, 3),
    "pointmaze-giant-stitch": (10, 0.003, 0.0003, 0.03, 3),
    "antmaze-large-stitch": (10, 0.3, 0.003, 0.1, 3),
    "antmaze-medium-explore": (10, 0.01, 0.001, 0.003, 10),
    "humanoidmaze-medium-navigate": (10, 0.1, 0.001, 0.1, 3),
    "antsoccer-arena-navigate": (10, 0.1, 0.003, 0.3, 3),
    "cube-single-play": (10, 1.0, 0.3, 3.0, 3),
    "scene-noisy": (10, 0.03, 0.03, 0.1, 3),
}
"""OGBench's `alpha` for each of GCIVL, GCIQL, QRL, CRL and HIQL."""
BASELINES = ("gcivl", "gciql", "qrl", "crl", "hiql", "gcbc")


@pytest.mark.parametrize("dataset", ALPHAS)
def test_the_papers_settings_are_those_of_each_dataset(dataset, caplog):
    configs = [resolve(x, ["paper=true"], env=f"{dataset}-v0") for x in BASELINES]
    gcivl, gciql, qrl, crl, hiql, gcbc = levels = [x.agent.below or x.agent for x in configs]
    weights = [x.losses[0].weight for x in (gciql, qrl, crl) if x.losses[0].gaussian]
    assert (gcivl.learner.sharpness, *weights, hiql.learner.sharpness) == ALPHAS[dataset]
    gamma = 0.995 if "giant" in dataset or "humanoid" in dataset else 0.99
    assert {x.learner.gamma for x in (gcivl, gciql, hiql)} == {gamma}
    assert {(x.relabel.geometric, x.relabel.past_end) for x in (gcivl, gciql, crl, hiql)} == {
        (gamma, "last")
    }
    share = {"stitch": 0.5, "explore": 1}.get(dataset.rpartition("-")[2], 0)
    mixes = [hiql.relabel.sets["subgoal"], *(x.relabel.sets["actor"] for x in levels[:4])]
    assert {(x.future, x.random_achieved) for x in mixes} == {(1 - share, share)}
    ahead = 100 if "humanoid" in dataset else 10 if dataset[:4] in ("cube", "scen") else 25
    assert configs[4].agent.link.travel == hiql.relabel.sets["actor"].offset == ahead
    for config, level in zip(configs, levels, strict=True):
        own = level.learner
        assert (config.steps, own.batch_size, own.hidden, own.lr) == (10**6, 1024, (512,) * 3, 3e-4)
        assert (own.activation, own.layer_norm) == ("gelu", level is not gcbc and "after")
    for actor in (hiql.learner.upper_actor, *(x.learner.actor for x in levels[:5])):
        assert (actor.hidden, actor.activation, actor.layer_norm) == ((512,) * 3, "gelu", False)
    assert {x.learner.n_step for x in (gcivl, gciql, hiql)} == {1}
    assert (qrl.learner.far, qrl.learner.size, qrl.network.octaves) == (500, 512, 0)
    assert gcbc.relabel.future == 1 and not caplog.text


def test_a_users_keys_win_over_a_datasets_and_an_unknown_env_is_named(caplog):
    own = {"extends": "gciql", "env": "pointmaze-giant-stitch-v0", "paper": True}
    agent = resolve(own | {"agent": {"learner": {"gamma": 0.9}}}).agent
    assert (agent.learner.gamma, agent.relabel.geometric) == (0.9, 0.995)
    assert resolve(own, env="FetchPush-v4").agent.losses[0].weight == 0.3
    assert "no settings for FetchPush-v4" in caplog.text


@pytest.mark.parametrize("preset", BASELINES)
def test_a_baseline_trains_with_its_papers_settings(preset, made):
    level = "agent__below" if preset == "hiql" else "agent"
    result = train(
        preset, NAME, 2, paper=True, dataset=made, eval__every=0, **{f"{level}__graphs": False}
    )
    assert all(x is not None for x in result.metrics[-1].values()) and result.step == 2


@pytest.mark.parametrize("family", ["cube-double", "scene", "puzzle-3x3"])
def test_an_oraclerep_name_gives_the_goals_and_the_success_test_of_the_package(family):
    env = make_env(f"{family}-play-oraclerep-v0")
    observation, info = env.reset(seed=0, options={"task_id": 2})
    achieved = code.resolve(env.metadata["goals"]["achieved_goal"])(observation)
    assert achieved == pytest.approx(env.unwrapped.compute_oracle_observation())
    assert len(env.metadata["goal_names"]) == len(info["goal"]) == len(achieved)
    nudged = info["goal"] + np.array([[0.39], [0.51]]) * np.eye(len(achieved))[0]
    assert env.compute_reward(nudged, info["goal"], {}).tolist() == [1, 0]
