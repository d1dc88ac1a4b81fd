import json
import struct
import sys
from pathlib import Path

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

import hrl
from hrl.config.resolve import resolve
from tests.support.tools import POINT, train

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


def test_pictures_and_the_final_policy_go_to_wandb():
    train("mega", steps=40, wandb="offline", wandb__artifact=True)
    found, rows = logged()
    assert any("pictures/min-density.path" in row for row in rows)
    (artifact,) = [r.artifact for r in found if r.HasField("artifact")]
    sent = {x.path for x in artifact.manifest.contents if not x.path.startswith("code/")}
    assert sent == {"policy.json", "weights.safetensors", "env.json"}


def test_train_is_the_program_of_a_wandb_sweep(hrl_main, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep1")
    monkeypatch.setenv("WANDB_RUN_ID", "trial1")
    swept = "--agent.learner.lr=0.002", "--agent.learner.hidden=[8, 8]", "--agent.normalizer=None"
    fixed = "--env", POINT, "--steps", "10", "video.every=0", "eval.episodes=1"
    assert hrl_main("train", "her", *fixed, *swept, "--agent.learner.layer_norm=False")[0] == 0
    agent = resolve("runs/her-Point-trial1-s0/config.yaml").agent
    assert (agent.learner.lr, agent.learner.hidden, agent.normalizer) == (0.002, (8, 8), None)
    assert {r.run.run_id for r in logged("runs/her-Point-trial1-s0")[0] if r.HasField("run")} == {
        "trial1"
    }


def test_tensorboard_has_every_row_once_after_a_rollback():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = {"log.tensorboard": True, "log.every": 10, "checkpoint.every": 20}
    train("mega", steps=40, **settings)
    (max(Path("run/checkpoints").iterdir()) / "state.safetensors").unlink()
    result = train("mega", steps=60, **settings)
    events = EventAccumulator("run/tensorboard").Reload()
    wanted = [(x["step"], x["train/updates"]) for x in result.metrics if "train/updates" in x]
    assert [(x.step, x.value) for x in events.Scalars("train/updates")] == wanted
    assert events.Tags()["images"] == ["pictures/min-density"]


@pytest.mark.parametrize(
    ("module", "extra", "overrides"),
    [
        ("torch.utils.tensorboard", "tensorboard", {"log.tensorboard": True}),
        ("ray", "ray", {"collect.backend": "ray"}),
    ],
)
def test_a_missing_extra_is_named_before_any_file_is_made(module, extra, overrides, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(hrl.InputError, match=f"`{extra}` extra"):
        train(**overrides)
    assert not Path("run").exists()
