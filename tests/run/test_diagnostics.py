import copy
import json
import random
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

import hrl
from hrl.config.resolve import resolve
from hrl.run.trackers import columns
from hrl.tools.diagnostics import maps, networks
from hrl.tools.diagnostics.folder import DiagnosticsFolder
from hrl.tools.video import outcomes, pictures
from hrl.tools.video.film import VideoRequest, write_videos
from tests.run.test_tracker import logged
from tests.support.envs import Point
from tests.support.tools import COUNTING, IDLE, POINT, collect, same, saved_state, train


def measured(run="run"):
    return DiagnosticsFolder(Path(run)).rows()


def constant(network, value):
    """Make a network's output the same everywhere."""
    for weight in network.parameters():
        weight.data.zero_()
    for layers in (x.layers for x in network.modules() if isinstance(x, hrl.MLP)):
        layers[-1].bias.data.copy_(torch.as_tensor(value))


@hrl.register("test-restless-stage")
class Restless(hrl.Stage):
    """Keeps state, and draws from every stream that it can reach."""

    def setup(self):
        self.calls, self.learner = np.zeros(1), self.need(hrl.Learner)

    def process(self, batch):
        self.calls += 1
        noise = self.rng.random() + self.learner.rng.random() + np.random.random() + random.random()
        noise += torch.rand((), generator=self.learner.generator).item() + torch.rand(()).item()
        batch.reward = batch.reward + np.float32(0.01 * (noise + self.calls[0]))
        return batch


@hrl.register("test-known-values")
class KnownValues(hrl.modules.DDPG):
    """It never learns, always acts with `action`, and gives everything the value 2."""

    class Config(hrl.modules.DDPG.Config):
        action: tuple[float, ...] = (0.0, 0.0)

    def setup(self):
        super().setup()
        constant(self.critics, 2.0)
        constant(self.actor, np.arctanh(self.config.action))


KNOWN = {**IDLE, "type": "test-known-values", "gamma": 0.5}


def measured_once(agent, env=POINT, **settings):
    quick = {"eval.episodes": 2, "video.every": 0, "num_envs": 1}
    hrl.train(
        {"agent": agent, **settings},
        env,
        steps=40,
        out="run",
        wandb="off",
        overrides=quick,
        quiet=True,
    )
    (row,) = measured()
    return row


@pytest.mark.parametrize(
    ("source", "more"),
    [
        ("hac", {}),
        ("ppo", {}),
        ("sac-her", {"agent.stages": ["test-restless-stage", "value-range"]}),
    ],
)
def test_measuring_changes_no_state_and_no_random_stream(source, more):
    results = []
    for name, is_on in (("on", True), ("off", False)):
        np.random.seed(0), random.seed(0)
        result = train(source, steps=60, out=name, eval__every=20, eval__diagnostics=is_on, **more)
        results.append([{**row, "time": 0} for row in result.metrics])
    assert same(saved_state("on"), saved_state("off")) and results[0] == results[1]
    assert ["return" in row for row in measured("on")] == [True] * 3
    assert not Path("off/diagnostics").exists()


def test_a_run_that_goes_back_to_a_checkpoint_has_each_row_once_and_the_same():
    settings = {"eval.every": 20, "checkpoint.every": 20}
    train(steps=60, out="whole", **settings)
    train(steps=40, **settings)
    (max(Path("run/checkpoints").iterdir()) / "state.safetensors").unlink()
    with Path("run/diagnostics/rows.jsonl").open("a") as file:
        file.write('{"step": 1')
    train(steps=60, **settings)
    assert measured() == measured("whole") and len(measured()) == 3


def test_the_return_is_discounted_staged_and_bootstrapped_where_the_episode_is_cut():
    agent = {"learner": KNOWN, "stages": [{"type": "reward-scale", "scale": 3}]}
    row = measured_once(agent, env_kwargs={"length": 3}, reset_options={"goal": [5, 5]})
    assert row["value"] == 2
    assert row["return"] == pytest.approx(-3 * (1 + 0.5 + 0.25) + 0.125 * 2)
    assert row["value_error"] == pytest.approx(7)
    assert (row["moved"], row["top_speed"], row["saturated"]) == (0, 0, 0)


def test_there_is_no_return_under_a_stage_that_pays_only_stored_rows():
    row = measured_once({"learner": KNOWN, "stages": ["rnd"]})
    assert row["value"] == 2 and "return" not in row


def test_nothing_is_bootstrapped_after_a_termination():
    start = {"start": [0, 0], "goal": [0.5, 0]}
    learner = KNOWN | {"action": [0.999, 0]}
    row = measured_once({"learner": learner}, env_kwargs={"ends": True}, reset_options=start)
    assert row["return"] == pytest.approx(-1)  # a miss, and then the goal
    assert (row["moved"], row["saturated"]) == (1, 0.5)


@pytest.mark.parametrize(("speed", "reached", "left"), [(0.5, 1, 0), (0.25, 0, 0.1)])
def test_each_level_is_measured_on_its_own_clock(speed, reached, left):
    link = {"type": "subgoal", "period": 2, "radius": 0.01, "reward": "sparse"}
    link |= {"bounds": {"low": -0.4, "high": 0.4}}
    below = {"learner": KNOWN | {"action": [speed, 0]}}
    agent = {"learner": KNOWN | {"action": [0.5, 0]}, "link": link, "below": below}
    start = {"start": [-1, 0], "goal": [5, 5]}
    row = measured_once(agent, env_kwargs={"length": 6}, reset_options=start)
    assert row["return"] == pytest.approx(-2 * (1 + 0.5 + 0.25) + 0.125 * 2)
    assert row["below/return"] == pytest.approx(-1 + 0.5 * (reached - 1) + 0.25 * 2)
    subgoals = [row[f"subgoal_{x}"] for x in ("reached", "distance", "left", "steps")]
    assert subgoals == pytest.approx([reached, 0.2, left, 2], abs=1e-5)


def test_relabelled_and_rewarded_shares_are_those_of_the_learners_sample():
    relabel = {"type": "her", "future": 0, "current": 0.3}
    learner = {"type": "ddpg", "hidden": [4], "batch_size": 2000, "start": 38}
    row = measured_once({"learner": learner, "relabel": relabel}, reset_options={"goal": [5, 5]})
    assert row["relabelled"] == row["rewarded"] == pytest.approx(0.3, abs=0.04)
    assert (row["bound_low"], row["bound_high"]) == pytest.approx((-100, 0), abs=0.01)


def test_the_gradient_norm_is_that_of_the_gradients_that_adam_was_given():
    agent = collect({"learner": IDLE}).agent
    optimizer = agent.level.policy.actor_optimizer
    assert networks.gradient_norms(agent) == {}
    for _ in range(3):
        optimizer.minimize(3 * optimizer.parameters[-1][0] + 4 * optimizer.parameters[-1][1])
    assert networks.gradient_norms(agent) == {"gradient_norm/actor": pytest.approx(5, rel=1e-3)}


def test_dormant_units_are_counted_in_each_networks_worst_layer():
    agent = collect({"learner": IDLE | {"hidden": [4, 4]}}, steps=5).agent
    learner = agent.level.policy
    for network, biases in ((learner.actor, [1, -1, -1, 0.001]), (learner.critics, [1, 1, 1, 1])):
        constant(network, 0.0)
        first, second, _ = next(x for x in network.modules() if isinstance(x, hrl.MLP)).layers
        first.bias.data[:], second.bias.data[:] = torch.tensor(biases), 1
    rows = agent.level.replay.gather(np.arange(5))
    with torch.no_grad():
        found = networks.network_health(agent, rows.observation, rows.goal)
    assert (found["dormant/actor"], found["dormant/critics"]) == (0.75, 0)


def test_a_measure_that_fails_is_left_out_and_training_goes_on(monkeypatch, caplog):
    monkeypatch.setattr(hrl.modules.DDPG, "value", lambda self, inputs: 1 / 0)
    with caplog.at_level("INFO", "hrl"):
        assert train("ddpg", steps=40, eval__every=20).step == 40
    assert caplog.text.count("ZeroDivisionError") == 1
    assert "moved" in measured()[-1] and "value" not in measured()[-1]


def test_a_map_shows_each_goals_value_where_that_goal_lies(monkeypatch):
    training = collect({"learner": IDLE, "goal_inputs": ["goal"]}, steps=60)
    monkeypatch.setattr(hrl.modules.DDPG, "value", lambda self, x: x[:, -2] + 10 * x[:, -1])
    before = copy.deepcopy(training.snapshot())
    ((name, figure),) = maps.draw(training.agent, np.zeros((0, 2, 2)), 60)
    mesh = figure.axes[0].collections[0]
    corners = mesh.get_coordinates()
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    assert name == "map" and np.allclose(mesh.get_array(), centres @ [1, 10], atol=1e-4)
    assert same(before, training.snapshot())
    assert not maps.draw(collect({"learner": {**IDLE, "type": "dqn"}}, COUNTING, 5).agent, [], 5)


@hrl.register("test-artist")
class Artist(hrl.Module):
    work = None

    def picture(self):
        return self.work


def test_a_picture_may_be_a_figure_an_image_or_points(monkeypatch, caplog):
    figure, red = Figure((2, 1), dpi=50), np.full((5, 7, 3), [255, 0, 0], np.uint8)
    named = {"a": figure, "b": red, "c": Image.new("L", (3, 4)), "d": np.eye(2)}
    for out, work in (("all", named), ("one", red), ("wrong", red / 255)):
        monkeypatch.setattr(Artist, "work", work)
        train(steps=5, out=out, agent__modules=["test-artist"])
    sizes = {x.stem[11:-10]: iio.imread(x).shape[:2] for x in Path("all/pictures").iterdir()}
    assert sizes == {"-a": (50, 100), "-b": (5, 7), "-c": (4, 3), "": (pictures.SIZE,) * 2}
    assert (iio.imread("one/pictures/test-artist-000000005.png") == red).all()
    assert "(test-artist) gave float64 (5, 7, 3) from `picture`" in caplog.text


class ThirdTimeLucky(Point):
    """In evaluation with the seed 0, only the third episode succeeds. It shows in white."""

    def reset(self, *, seed=None, options=None):
        self.lucky = seed == hrl.core.seeds.spawn(0, "eval", 2) % 2**31
        return super().reset(seed=seed, options={"goal": [5, 5]})

    def extra_info(self):
        return {"is_success": self.lucky}

    def render(self):
        return np.full((60, 80, 3), 255 * self.lucky, np.uint8)


@pytest.mark.parametrize("live", [pytest.param(True, marks=pytest.mark.slow), False])
def test_wandb_gets_diagnostics_maps_and_videos_captioned_by_outcome(live, monkeypatch):
    """Either as they are made, or from the folder in a later launch."""
    if not live:
        monkeypatch.setattr(hrl.core.machine, "has_child_processes", lambda: False)
    settings = {"eval.episodes": 4, "env_kwargs.length": 3}
    env = f"{__name__}:ThirdTimeLucky"
    train("ddpg", env, 10, wandb="offline" if live else "off", video__every=99, **settings)
    if not live:
        train("ddpg", env, 11, wandb="offline", **settings)
    found, rows = logged()
    sent = {key: value for row in rows if row["step"] == 10 for key, value in row.items()}
    assert sent["diagnostics/return"] == measured()[0]["return"]
    failed = "episode 1 failed (return -3)"
    assert sent["video.caption"] == f"step 10: {failed}, episode 2 failed (return -3)"
    assert sent["diagnostics/failed-and-solved.caption"] == (
        f"step 10: {failed}, episode 3 solved (return -3)"
    )
    assert sent["diagnostics/map.caption"] == "step 10"
    clip = iio.imread("run/diagnostics/failed-and-solved-000000010.mp4", plugin="FFMPEG")
    assert len(clip) == 3 and clip[:, 50, 40].max() < 20 and clip[:, 50, 120].min() > 235
    config = {item.key: json.loads(item.value_json) for r in found for item in r.run.config.update}
    assert config["columns"]["agent"]["learner"]["hidden"] == "16"


def test_there_is_no_pair_where_all_episodes_end_alike():
    train("ddpg", steps=5, reset_options={"goal": [5, 5]}, env_kwargs={"length": 2})
    assert list(write_videos(VideoRequest("run", "frames.npy", pair="pair.npy"))) == ["frames.npy"]
    assert not Path("pair.npy").exists()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ([[-4, 9, 0, 1]], "episode 1 reached the goal and left (return -4)"),
        ([[7.5, 9, np.nan, np.nan]], "episode 1 (return 7.5)"),
        ([[0, 9, 1, 1]] * 2 + [[-5, 9, 0, 0]] * 3, "5 episodes, 2 solved (mean return -3)"),
    ],
)
def test_a_caption_says_how_episodes_ended(table, words):
    assert outcomes.caption(np.array(table)) == words


def test_columns_name_modules_by_type_and_group_the_seeds_of_one_variant():
    def of(*overrides):
        return columns.of(resolve("hac", overrides, env=POINT))

    explore = of("agent.explore=[warmup, gaussian, {type: gaussian, std: 0.7}]")["agent"]["explore"]
    assert (
        explore["types"] == "warmup, gaussian, gaussian_2" and explore["gaussian_2"]["std"] == 0.7
    )
    assert of()["variant"] == of("seed=3", "steps=7", "agent.below.compile=false")["variant"]
    assert of()["variant"] != of("agent.below.learner.lr=0.1")["variant"] and of()["levels"] == 2
