"""The real client against a stand-in server on loopback."""

import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest
import wandb
from click.testing import CliRunner
from wandb.cli.cli import cli

import hrl
from hrl.config.resolve import resolve
from hrl.run.trackers import wandb as tracker
from tests.support import wandb_server
from tests.support.tools import (
    HELD,
    POINT,
    as_arguments,
    held_command,
    is_alive,
    small,
    train,
    wait_until,
)

OFTEN = {"log.every": 10, "checkpoint.every": 20, "eval.every": 0}
PATIENT = {"init_timeout": 300.0, "finish_timeout": 300.0}
"""Only a wait that is meant to run out is short, so that a busy machine fails no test."""


@pytest.fixture
def server(monkeypatch):
    with wandb_server.Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setattr(tracker, "TIMEOUTS", dict(PATIENT))
        for name, value in (server.environment | {"WANDB_API_KEY": wandb_server.KEY}).items():
            monkeypatch.setenv(name, value)
        wandb.teardown()
        yield server
        server.refuses = lambda request: False
        wandb.teardown()
        server.shutdown()


@pytest.fixture
def no_viewer(monkeypatch):
    monkeypatch.setenv("WANDB__DISABLE_VIEWER", "true")


def client(*arguments):
    """One of W&B's own commands."""
    wandb.teardown()
    result = CliRunner().invoke(cli, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    wandb.teardown()


def launch(steps, wandb="auto", **more):
    return train(steps=steps, wandb=wandb, **OFTEN | more)


def steps_in(server):
    (run,) = server.runs.values()
    return [row["step"] for row in run.history]


def test_after_wandb_login_the_metrics_and_the_video_arrive(server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    assert tracker.choose_mode("auto") == tracker.choose_mode("online") == "offline"
    client("login", "--host", server.url, wandb_server.KEY)
    monkeypatch.delenv("WANDB_BASE_URL")  # the host is now in W&B's settings file alone
    assert tracker.session().settings.base_url == server.url
    result = launch(40, **{"eval.every": 20, "video.every": 1000})
    (run,) = server.runs.values()
    scores = [(row["step"], row["eval/return"]) for row in run.history if "eval/return" in row]
    assert scores == [(row["step"], row["eval/return"]) for row in result.evaluations]
    (video,) = [row["video"] for row in run.history if "video" in row]
    assert run.files[video["path"]] == result.video.read_bytes()
    assert (run.about["project"], run.about["displayName"]) == ("hrl", "run")
    assert (run.about["exitcode"], result.wandb.startswith(server.url)) == (0, True)


def test_the_clients_mode_decides_unless_ours_is_given(server, monkeypatch):
    assert tracker.choose_mode("auto") == "online"
    client("offline")
    launch(10)
    assert (server.runs, tracker.choose_mode("online")) == ({}, "online")
    client("disabled")
    assert (tracker.choose_mode("auto"), tracker.choose_mode("offline")) == ("off", "offline")
    monkeypatch.setenv("WANDB_MODE", "online")
    assert tracker.choose_mode("auto") == "online"


def test_the_clients_project_name_and_id_hold_unless_the_config_names_one(server, monkeypatch):
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\nproject = theirs\n")
    monkeypatch.setenv("WANDB_NAME", "their name")
    launch(10, out="ours", wandb__project="ours", wandb__name="our name")
    monkeypatch.setenv("WANDB_RUN_ID", "chosen")
    launch(10)
    named = [(run.about["project"], run.about["displayName"]) for run in server.runs.values()]
    assert named == [("ours", "our name"), ("theirs", "their name")]
    Path("wandb/settings").unlink()
    monkeypatch.delenv("WANDB_RUN_ID")
    launch(20)
    run = server.runs["chosen"]
    assert ([row["step"] for row in run.history], run.about["project"]) == ([10, 20], "theirs")


def test_a_killed_run_resumes_as_one_run_with_every_row_once(server, monkeypatch):
    server.refuses = lambda request: "file_stream" in request  # what it has queued dies with it
    settings = small("her") | OFTEN | {"num_envs": 1, "video.every": 0}
    line = ["train", "her", "--env", HELD, "--out", "run", *as_arguments(settings)]
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_INIT_TIMEOUT", "300")
        patch.setenv("WANDB_FINISH_TIMEOUT", "0.01")
        with held_command("run/checkpoints/*-step-40", *line) as process:
            helpers = subprocess.check_output(["pgrep", "-P", str(process.pid)], text=True).split()
            process.kill()
    wait_until(lambda: not any(map(is_alive, helpers)))  # W&B's own process would send its queue
    server.refuses = lambda request: False
    launch(80, env=HELD)
    (max(Path("run/checkpoints").iterdir()) / "state.safetensors").unlink()  # the server is ahead
    launch(100, env=HELD)
    assert steps_in(server) == list(range(10, 101, 10))


def test_offline_launches_sync_as_one_run_and_an_online_one_sends_what_is_left(server):
    launch(20, "offline"), launch(40, "offline")
    client("sync", "run/wandb")
    assert steps_in(server) == [10, 20, 30, 40]
    launch(50, "offline"), launch(60, "off"), launch(70)
    client("sync", "run/wandb")
    assert steps_in(server) == [10, 20, 30, 40, 50, 60, 70]


def test_with_the_server_away_at_the_start_the_run_is_logged_offline(
    server, no_viewer, caplog, monkeypatch
):
    tracker.TIMEOUTS["init_timeout"] = 2.0
    monkeypatch.setattr(tracker, "warn_of_failure", lambda *_: tracker.TIMEOUTS.update(PATIENT))
    server.refuses = lambda request: True
    result = launch(20)
    assert f"wandb sync --include-online {result.wandb}" in caplog.text
    server.refuses = lambda request: False
    client("sync", "--include-online", result.wandb)
    assert steps_in(server) == [10, 20]


def test_an_outage_neither_stops_nor_hangs_a_run_and_the_rest_is_sent(server, no_viewer, caplog):
    def go_away(rows):
        server.refuses = lambda request: True

    tracker.TIMEOUTS["finish_timeout"] = 1.0
    server.refuses = lambda request: "file_stream" in request  # no row slips out before the outage
    result = launch(30, until=go_away, **{"eval.every": 10})
    assert (result.step, steps_in(server)) == (30, [])
    assert "wandb sync" in caplog.text
    server.refuses = lambda request: False
    tracker.TIMEOUTS.update(PATIENT)
    launch(30)
    assert steps_in(server) == [row["step"] for row in result.metrics]


@pytest.mark.parametrize(
    ("number", "shown"), [(signal.SIGTERM, (143, True)), (signal.SIGINT, (255, None))]
)
def test_a_stopped_run_is_not_shown_as_finished(server, number, shown):
    with pytest.raises(hrl.Stopped):
        launch(30, until=lambda rows: signal.raise_signal(number), **{"eval.every": 10})
    (run,) = server.runs.values()
    assert (run.about["exitcode"], run.about.get("preempting")) == shown


def test_sigterm_is_obeyed_while_the_server_is_away(server, no_viewer):
    def signal_once(request):
        server.refuses = lambda request: True
        os.kill(os.getpid(), signal.SIGTERM)
        return True

    tracker.TIMEOUTS.update(init_timeout=3600.0, finish_timeout=1.0)
    server.refuses = signal_once
    with pytest.raises(hrl.Stopped) as stop:
        launch(30)
    assert type(stop.value) is hrl.Stopped
    server.refuses = lambda request: False

    def go_away_and_signal(rows):
        server.refuses = lambda request: True
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(hrl.Stopped):
        launch(30, until=go_away_and_signal, **{"eval.every": 10})
    assert json.loads(Path("run/run.json").read_text())["step"] == 10


def test_a_copied_folder_gets_a_run_of_its_own_and_a_moved_one_does_not(server):
    launch(20)
    shutil.copytree("run", "copy", symlinks=True)
    launch(30, out="copy")
    launch(40, out=Path("run").rename("moved"))
    found = [[row["step"] for row in run.history] for run in server.runs.values()]
    assert found == [[10, 20, 30, 40], [10, 20, 30]]


def test_a_trial_function_that_opened_its_run_is_joined(server, monkeypatch):
    Path("trial.yaml").write_text("agent: {value: {learner: {lr: 0.002}}}")
    trial = {"SWEEP_ID": "sweep1", "RUN_ID": "trial1", "SWEEP_PARAM_PATH": "trial.yaml"}
    for name, value in trial.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    source = {
        "extends": "her",
        **{"log": {"every": 10}, "eval": {"every": 0}, "video": {"every": 0}},
    }
    with wandb.init(project="swept") as run:
        result = hrl.train(source, POINT, steps=16, overrides=run.config, quiet=True)
        run.log({"step": 99})
    assert steps_in(server) == [*(row["step"] for row in result.metrics), 99]
    assert resolve(result.path / "config.yaml").agent.learner.lr == 0.002


def test_nested_parameters_of_a_sweep_change_only_their_leaves(hrl_main):
    swept = "--agent={'learner': {'lr': 1e-05, 'hidden': [8, 8]}, 'normalizer': None}"
    fixed = "--env", POINT, "--steps", "1", "--out", "run", "video.every=0", "eval.every=0"
    assert hrl_main("train", "her", *fixed, swept, "--wandb={'mode': 'off'}")[0] == 0
    agent = resolve("run/config.yaml").agent
    assert (agent.learner.lr, agent.learner.hidden, agent.normalizer) == (1e-5, (8, 8), None)
    assert agent.relabel == resolve("her").agent.relabel
