"""Logging a report, with the real client and a stand-in server on loopback."""

import json
import threading
from pathlib import Path

import pytest
import wandb

import hrl
from hrl.run.trackers import wandb as tracker
from tests.support import wandb_server
from tests.support.reports import made_up, no_figures  # noqa: F401


@pytest.fixture(autouse=True)
def _runs(monkeypatch):
    monkeypatch.setattr(tracker, "TIMEOUTS", {"init_timeout": 300.0, "finish_timeout": 300.0})
    for name, lr in (("a", 0.5), ("b", "auto")):
        config = f"agent: {{lr: {lr}}}\nwandb: {{group: sweep-1}}"
        made_up(f"runs/{name}-s0", "A-v0", 0, 0.5, config, wandb_run={"project": "theirs"})
    yield
    wandb.teardown()


@pytest.mark.slow
def test_a_report_is_a_run_of_its_own_beside_the_sweeps_runs(monkeypatch, hrl_main):
    """The stand-in takes no artifacts, which tables are."""
    with wandb_server.Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        variables = {"WANDB_API_KEY": wandb_server.KEY, "WANDB_RUN_ID": "training"}
        for name, value in (server.environment | variables | {"WANDB_MODE": "online"}).items():
            monkeypatch.setenv(name, value)
        wandb.teardown()
        line = "report runs --out report --metric eval/success --wandb auto"
        status, _, errors = hrl_main(*line.split())
        wandb.teardown()
        server.shutdown()
    ((name, run),) = server.runs.items()
    assert status == 0, errors
    assert name != "training" and f"/theirs/runs/{name}" in errors
    assert [run.about[x] for x in ("groupName", "jobType", "exitcode")] == ["sweep-1", "report", 0]
    (row,) = run.history
    assert run.files[row["report/curves-steps"]["path"]].startswith(b"\x89PNG")
    assert b"<h2>Scores</h2>" in run.files[row["report/page"]["path"]]
    assert "W&B has the tables only as part of the page" in errors


@pytest.mark.usefixtures("no_figures")
def test_offline_a_report_is_kept_with_its_tables_and_their_settings(hrl_main):
    status, _, errors = hrl_main("report", "runs", "--out", "report", "--wandb", "auto")
    (launch,) = Path("report/wandb").resolve().glob("offline-run-*")
    assert (status, f"wandb sync {launch}" in errors) == (0, True)
    (path,) = launch.glob("files/media/table/tables/summary*")
    summary = json.loads(path.read_text())
    assert summary["columns"][-1] == "agent.lr"
    assert [row[-1] for row in summary["data"][:2]] == ["0.5", "auto"]


@pytest.mark.usefixtures("no_figures")
def test_nothing_is_logged_unless_asked_and_a_failure_leaves_the_report(monkeypatch, hrl_main):
    modes = []

    def refuse(mode, **_):
        modes.append(mode)
        raise wandb.errors.CommError("away")

    monkeypatch.setattr(wandb, "init", refuse)
    monkeypatch.setattr("hrl.run.trackers.wandb_client.is_logged_in", lambda: True)
    hrl.report("runs", "quiet")
    status, _, errors = hrl_main("report", "runs", "--out", "report", "--wandb", "online")
    assert (status, modes) == (1, ["online", "offline"])
    assert "the report is in report, but W&B did not take it" in errors
    assert Path("report/summary.csv").exists()
