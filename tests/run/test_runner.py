import errno
import json
import os
import signal
from collections import Counter, deque
from pathlib import Path

import numpy as np
import pytest
import torch

import hrl
from hrl.config.resolve import resolve
from hrl.core import state_file
from hrl.core.device import choose_device
from hrl.store import files
from tests.support.envs import Point, Unrepeatable
from tests.support.tools import COUNTING, LINE, collect, names_in, same, saved_state, train, weights


@hrl.register("test-watcher")
class Watcher(hrl.Observer):
    """Keeps state of many kinds, and draws random numbers."""

    def setup(self):
        self.counts, self.recent, self.total = Counter(), deque(maxlen=3), np.float32(0)

    def observe(self, batch):
        self.counts[(int(self.rng.integers(3)), "key")] += 1
        self.recent.append(batch.reward.copy())
        self.total += batch.reward.sum()

    def metrics(self):
        return {"rows": self.counts.total()}


@hrl.register("test-own-learner")
class OwnLearner(hrl.Learner):
    """Learns beside the agent, with PyTorch's own optimizer and its global random stream."""

    request = hrl.Request(batch_size=8, updates_per_step=0.5, start=4)

    def setup(self):
        size = self.need(hrl.Inputs).size
        self.net = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(size, 1))
        self.optimizer = torch.optim.Adam(self.net.parameters())

    def update(self, batch):
        loss = (self.net(batch.inputs)[:, 0] - batch.reward).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss}


@hrl.register("test-saboteur")
class Saboteur(hrl.Explorer):
    """Does something once, at a chosen step."""

    deed = staticmethod(lambda action: None)

    def explore(self, action, moment, carry):
        if moment.step == 73:
            type(self).deed(action)
        return action


def sabotaged(monkeypatch, deed, **settings):
    monkeypatch.setattr(Saboteur, "deed", deed)
    often = {"checkpoint.every": 30, "log.every": 10, "eval.every": 25}
    return train(steps=120, agent__explore=["gaussian", "test-saboteur"], **often | settings)


def timeless(rows):
    return [{key: value for key, value in row.items() if key != "time"} for row in rows]


def record(run="run"):
    return json.loads(Path(run, "run.json").read_text())


def test_the_run_folder():
    result = train(steps=50, eval__every=20, log__every=20)
    assert {"config.yaml", "run.json", "metrics.jsonl", "policy", "checkpoints"} <= set(
        names_in("run")
    )
    assert (record()["format"], record()["status"], record()["step"]) == (3, "done", 50)
    assert record()["versions"]["torch"].startswith(torch.__version__.partition("+")[0])
    assert [row["step"] for row in result.evaluations] == [20, 40, 50]
    assert resolve("run/config.yaml").steps == 50
    assert "critics" not in weights("run")["modules"][1]


@pytest.mark.parametrize(
    ("rate", "updates"),
    [(0.1, 70), ({"start": 0.1, "end": 0.02, "after": 200, "steps": 500}, 10 + 30 + 2)],
)
def test_update_counts_do_not_depend_on_the_number_of_envs(rate, updates):
    agent = {"learner": {"type": "ddpg", "hidden": [4], "start": 100, "updates_per_step": rate}}
    counts = [collect(agent, steps=800, num_envs=n).agent.trainer.updates for n in (1, 8)]
    assert counts == [{"agent.learner": updates}] * 2


def test_evaluation_video_logging_checkpoints_and_observers_change_no_weight():
    train("sac-her", out="bare", eval__every=0, checkpoint__every=0)
    busy = train(
        "sac-her", out="busy", eval__every=15, eval__stochastic=True, video__every=60,
        log__every=7, checkpoint__every=11, agent__modules=["test-watcher"],
    )  # fmt: skip
    assert same(weights("bare"), weights("busy"))
    assert len(names_in("busy/videos")) == len(names_in("busy/checkpoints")) == 2
    assert busy.metrics[0]["train/test-watcher/rows"] == 7


@pytest.mark.parametrize("env", ["FetchPush-v4", "PointMaze_UMaze-v3"])
def test_resume_is_exact_in_mid_episode_with_a_users_modules(env):
    settings = {
        "num_envs": 2,
        "eval.every": 0,
        "agent.modules": ["test-watcher", "test-own-learner"],
    }
    train(env=env, steps=160, out="whole", **settings)
    train(env=env, steps=74, out="parts", **settings)
    result = train(env=env, steps=160, out="parts", **settings)
    assert same(saved_state("whole")["modules"], saved_state("parts")["modules"])
    assert "train/test-own-learner/loss" in result.metrics[-1]
    assert result.metrics[0]["time"] < result.metrics[-1]["time"]


def test_an_env_that_does_not_repeat_itself_goes_on_from_a_new_episode(caplog):
    train(env=Unrepeatable, steps=13)
    train(env=Unrepeatable, steps=18)
    assert "not exact" in caplog.text
    is_row = saved_state("run")["replays"]["agent"]["columns"]["is_row"][0]
    assert is_row.tolist() == [True] * 13 + [False] + [True] * 5 + [False]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_after_a_checkpoint_and_the_resume_is_exact(monkeypatch, number):
    with pytest.raises(hrl.Stopped) as stop:
        sabotaged(monkeypatch, lambda _: signal.raise_signal(number))
    assert (stop.value.signal, record()["status"], record()["step"]) == (number, "stopped", 74)
    resumed = sabotaged(monkeypatch, lambda _: None)
    whole = sabotaged(monkeypatch, lambda _: None, out="whole")
    assert same(weights("run"), weights("whole"))
    assert timeless(resumed.metrics) == timeless(whole.metrics)


def test_a_nan_stops_the_run_names_the_module_and_keeps_the_last_checkpoint(monkeypatch):
    with pytest.raises(hrl.RunError, match=r"agent.explore.1 \(test-saboteur\).*step 60 is kept"):
        sabotaged(monkeypatch, lambda action: action.fill(np.nan))
    assert record()["status"] == "failed"
    assert "test-saboteur" in record()["error"]
    resumed = sabotaged(monkeypatch, lambda _: None)
    assert timeless(resumed.metrics) == timeless(
        sabotaged(monkeypatch, lambda _: None, out="b").metrics
    )


def test_a_diverging_learner_is_named():
    with pytest.raises(hrl.RunError, match=r"agent.learner \(ddpg\) gave NaN or infinity"):
        train("ddpg", LINE, agent__learner__lr=1e30)


def test_a_full_disk_leaves_the_last_checkpoint_whole_and_no_row_twice(monkeypatch):
    write = state_file.write

    def fail_half_way(tree, path, *namer):
        write(tree, path, *namer)
        if "checkpoints" in path.parts and tree["done_at"]["checkpoint"] == 90:
            os.truncate(path, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(hrl.RunError, match=r"No space.*step 60"):
        patch.setattr(state_file, "write", fail_half_way)
        sabotaged(monkeypatch, lambda _: None)
    resumed, whole = (sabotaged(monkeypatch, lambda _: None, out=out) for out in ("run", "whole"))
    assert timeless(resumed.metrics) == timeless(whole.metrics)


def test_what_a_kill_leaves_behind_is_passed_over(caplog):
    train(steps=60, checkpoint__every=30, log__every=10)
    newest = max(Path("run/checkpoints").iterdir())
    os.truncate(newest / "state.safetensors", 500)
    Path("run/checkpoints/.partial").mkdir()
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 7')
    resumed = train(steps=90, checkpoint__every=30, log__every=10)
    assert "damaged" in caplog.text
    assert timeless(resumed.metrics) == timeless(train(steps=90, log__every=10, out="b").metrics)


def test_a_run_folder_has_one_writer():
    with files.only_writer(Path("run"), ""), pytest.raises(hrl.InputError, match="another process"):
        train()


def test_a_changed_config_is_refused_with_the_difference():
    train(steps=20)
    before = Path("run/config.yaml").read_text()
    with pytest.raises(hrl.InputError, match=r"agent.learner.tau: was 0.1, is now 0.5"):
        train(steps=40, agent__learner__tau=0.5)
    assert Path("run/config.yaml").read_text() == before
    assert train(steps=40, eval__episodes=1, threads=2).step == 40


def test_a_finished_run_is_left_alone():
    first = train(steps=20)
    assert train(steps=20) == train(steps=10) == first


def test_somebody_elses_files_are_not_overwritten():
    Path("run").mkdir()
    Path("run/config.yaml").write_text("mine")
    with pytest.raises(hrl.InputError, match=r"overwrite its config\.yaml"):
        train()
    assert Path("run/config.yaml").read_text() == "mine"


def test_until_finishes_a_run_early():
    assert train(eval__every=10, until=lambda rows: len(rows) == 3).step == 30


def test_success_is_reported_on_the_last_and_on_any_step_or_not_at_all():
    class Early(Point):
        def extra_info(self):
            return {"is_success": self.t == 3}

    row = train(env=Early, steps=5).evaluations[-1]
    assert (row["eval/success"], row["eval/success_any"]) == (0, 1)
    assert "eval/success" in train(env="PointMaze_UMaze-v3", steps=5, out="maze").evaluations[-1]
    assert "eval/success" not in train("sac", LINE, 5, "line").evaluations[-1]
    assert hrl.evaluate("line")["success"] is None


def test_parallel_evaluation_plays_the_same_episodes():
    train("dqn", COUNTING, 5)
    one, four = (hrl.evaluate("run", episodes=10, overrides={"eval.num_envs": n}) for n in (1, 4))
    assert one == four != hrl.evaluate("run", episodes=10, seed=1)


def test_evaluation_may_have_its_own_env_and_scenarios_and_may_sample():
    scenarios = {
        "there": {"start": [1, 1], "goal": [1, 1]},
        "far": {"start": [-1, -1], "goal": [9, 9]},
    }
    scenarios["in-turn"] = [scenarios["far"], scenarios["there"]]
    own = {"eval.env_kwargs": {"length": 1, "dense": True}, "eval.scenarios": scenarios}
    row = train("sac-her", steps=5, **own).evaluations[-1]
    assert (row["eval/length"], row["eval/there/success"], row["eval/far/success"]) == (1, 1, 0)
    assert hrl.evaluate("run")["return"] == pytest.approx(row["eval/return"])
    assert hrl.evaluate("run", episodes=5)["in-turn/success"] == 0.4
    assert hrl.evaluate("run", stochastic=True)["return"] != pytest.approx(row["eval/return"])
    with pytest.raises(hrl.InputError, match="does not fit the policy"):
        hrl.evaluate("run", env=LINE, overrides={"eval.env_kwargs": {}})


def test_devices(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(hrl.InputError, match="device=cpu"):
        choose_device("cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(
    "preset", ["her", "sac-her", "hiro", "ppo", "option-critic", "metra", "omega"]
)
def test_a_run_on_cuda_resumes_and_gives_a_policy_for_the_cpu(preset):
    train(preset, steps=50, device="cuda")
    train(preset, steps=100, device="cuda")
    assert np.isfinite(hrl.load_policy("run")(Point().reset(seed=0)[0])).all()


def test_a_run_without_its_checkpoints_is_not_erased_by_an_extension():
    import shutil

    rows = train(steps=20).metrics
    shutil.rmtree("run/checkpoints")
    with pytest.raises(hrl.InputError, match="lost its checkpoints"):
        train(steps=40)
    assert train(steps=20).metrics == rows


def test_a_run_says_where_its_time_went_and_carries_that_over_resumes():
    first = train(steps=40).seconds
    assert {"starting", "envs", "acting", "storing", "sampling", "updates", "eval"} <= first.keys()
    assert all(
        seconds >= first.get(name, 0)
        for name, seconds in train(steps=41).seconds.items()
        if name != "checkpoint"
    )
