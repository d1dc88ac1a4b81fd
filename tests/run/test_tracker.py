import json
import struct
from pathlib import Path

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from hrl.run.tracker import choose_mode
from tests.support.tools import train

BLOCK = 32_768


def records(path):
    """An offline run's log: a 7-byte header, then chunks that never span a 32 KiB block."""
    data, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if BLOCK - at % BLOCK < 7:
            at += BLOCK - at % BLOCK
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(whole)
            whole = b""


def logged(run="run"):
    found = [r for path in sorted(Path(run).glob("wandb/offline-*/*.wandb")) for r in records(path)]
    rows = [
        {
            item.key or ".".join(item.nested_key): json.loads(item.value_json)
            for item in r.history.item
        }
        for r in found
        if r.HasField("history")
    ]
    return found, rows


def test_a_real_offline_run_holds_the_config_the_metrics_and_the_video():
    result = train(steps=40, wandb="offline", eval__every=20, video__every=1000)
    found, rows = logged()
    scores = [(row["step"], row["eval/return"]) for row in rows if "eval/return" in row]
    assert scores == [(row["step"], row["eval/return"]) for row in result.evaluations]
    assert any(r.metric.glob_name == "*" and r.metric.step_metric == "step" for r in found)
    config = {item.key: json.loads(item.value_json) for r in found for item in r.run.config.update}
    assert config["agent"]["learner"]["type"] == "ddpg"
    (path,) = [row["video.path"] for row in rows if "video.path" in row]
    assert Path(result.wandb, "files", path).read_bytes() == result.video.read_bytes()


def test_a_resume_keeps_the_run_id_and_sends_no_row_twice():
    settings = {"wandb": "offline", "log.every": 10, "checkpoint.every": 20, "eval.every": 0}
    train(steps=40, **settings)
    (max(Path("run/checkpoints").iterdir()) / "state.safetensors").unlink()  # back to step 20
    train(steps=60, **settings)
    found, rows = logged()
    assert len({r.run.run_id for r in found if r.HasField("run")}) == 1
    assert sorted(row["step"] for row in rows) == [10, 20, 30, 40, 50, 60]


@pytest.mark.parametrize("broken", [(wandb, "init"), (wandb.Run, "log")])
def test_no_failure_of_wandb_stops_training(broken, monkeypatch, caplog):
    def fail(*args, **kwargs):
        raise ConnectionError("gone")

    monkeypatch.setattr(*broken, fail)
    assert train(steps=30, wandb="offline", log__every=10).step == 30
    assert caplog.text.count("gone") == 1


def test_auto_is_decided_from_local_settings(monkeypatch, tmp_path):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_BASE_URL", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert choose_mode("auto") == "offline"
    (tmp_path / ".netrc").write_text("machine api.wandb.ai\n login user\n password none\n")
    (tmp_path / ".netrc").chmod(0o600)
    assert choose_mode("auto") == "online"
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert (choose_mode("auto"), choose_mode("offline")) == ("off", "offline")
