"""A policy's folder plays without its run: copied elsewhere, or from a Hugging Face repository."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pygame
import pytest

import hrl
from hrl.training import spare_cores
from tests.support.hub_server import as_the_hub
from tests.support.tools import train

MAZE = "hrl/WallMaze-v0"
FILES = {
    "roaming_env.py": f"""
import gymnasium

def make(length=9, api_key=None):
    return gymnasium.make("{MAZE}", max_episode_steps=length)
""",
    "roaming_net.py": """
import pathlib

import torch
from roaming_part import WIDTH

pathlib.Path("ran").touch()

def torso(size):
    return torch.nn.Sequential(torch.nn.Linear(size, WIDTH), torch.nn.Tanh())
""",
    "roaming_part.py": "WIDTH = 8",
}
SEEN = {"observation": np.ones(2), "achieved_goal": np.ones(2), "desired_goal": np.zeros(2)}


def forget_the_code(monkeypatch):
    Path("ran").unlink(missing_ok=True)
    monkeypatch.setattr(sys, "path", [x for x in sys.path if "/hrl/code/" not in x])
    for name in [name for name in sys.modules if name.startswith("roaming")]:
        del sys.modules[name]


@pytest.fixture
def sent(monkeypatch, tmp_path):
    """Leaves only `sent/`, a policy that needs code. Gives its scores and its action in SEEN."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("project").mkdir()
    for name, text in FILES.items():
        Path("project", name).write_text(text)
    own = {"env_kwargs.length": 3, "agent.network.torso": "project/roaming_net.py:torso"}
    train("sac", "project/roaming_env.py:make", 8, "project/run", **own)
    expected = hrl.evaluate("project/run"), hrl.load_policy("project/run")(SEEN)
    shutil.move("project/run/best", "sent")
    shutil.rmtree("project")
    forget_the_code(monkeypatch)
    yield expected
    forget_the_code(monkeypatch)


def test_a_policy_alone_plays_in_its_env_with_its_own_code(sent):
    Path("roaming_net.py").write_text(FILES["roaming_net.py"].replace("Tanh", "ReLU"))  # another
    assert hrl.evaluate("sent") == sent[0] and sent[0]["length"] == 3
    assert (hrl.load_policy("sent")(SEEN) == sent[1]).all()
    Path("roaming_env.py").write_text(FILES["roaming_env.py"].replace("=length", "=2"))
    assert hrl.evaluate("sent", env="roaming_env.py:make")["length"] == 2  # one's own comes first


def test_copies_of_code_are_trusted_by_their_content(sent, monkeypatch, hrl_main):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another-user").absolute()))
    for _ in range(2):
        status, _, errors = hrl_main("eval", "sent")
        assert status == 2 and "sent/code/roaming_part.py" in errors and "hrl trust sent" in errors
        assert not Path("ran").exists()
        assert "code/roaming_part.py" in hrl_main("trust", "sent")[1]
        assert hrl.evaluate("sent") == sent[0] and Path("ran").exists()
        forget_the_code(monkeypatch)
        Path("sent/code/roaming_part.py").write_text("WIDTH = 8  # edited")


def test_a_repository_runs_no_code_until_its_commit_is_trusted(sent, monkeypatch, hrl_main):
    Path("sent/setup.py").write_text("raise SystemExit")
    with as_the_hub({"lab/arm": Path("sent")}, Path("hub"), monkeypatch) as fetched:
        for _ in range(2):  # although this user trained it
            with pytest.raises(hrl.InputError, match=r"hrl trust hf://lab/arm@\w{40}`"):
                hrl.load_policy("hf://lab/arm")
            assert hrl_main("eval", "hf://lab/arm")[0] == 2 and not Path("ran").exists()
            hrl.trust("hf://lab/arm")
            assert (hrl.load_policy("hf://lab/arm@main")(SEEN) == sent[1]).all()
            assert hrl.evaluate("hf://lab/arm") == sent[0]
            forget_the_code(monkeypatch)
            Path("sent/README.md").write_text("a new commit")
        assert "setup.py" not in fetched


def test_a_repository_may_hold_a_whole_run_and_built_in_modules_need_no_trust(monkeypatch):
    train("sac", MAZE, 8, eval__max_steps=3)
    with as_the_hub({"lab/maze": Path("run")}, Path("hub"), monkeypatch) as fetched:
        assert hrl.evaluate("hf://lab/maze") == hrl.evaluate("run")
        assert hrl.evaluate("hf://lab/maze/best") == hrl.evaluate("run/best")
        assert not [name for name in fetched if "checkpoints" in name]
        for wrong in ("lab/other", "lab/maze@v9", "lab/maze/videos", "lab"):
            with pytest.raises(hrl.InputError, match=f"hf://{wrong}"):
                hrl.load_policy(f"hf://{wrong}")


def test_a_policy_keeps_no_secret_and_asks_for_it():
    Path("roaming_env.py").write_text(FILES["roaming_env.py"])
    train("sac", "roaming_env.py:make", 2, env_kwargs__api_key="s3cr3t-VALUE")
    shutil.move("run/policy", "sent")
    assert not [x for x in Path("sent").rglob("*.*") if b"s3cr3t" in x.read_bytes()]
    with pytest.raises(hrl.InputError, match=r"env_kwargs\.api_key=VALUE"):
        hrl.evaluate("sent")
    assert hrl.evaluate("sent", overrides=["env_kwargs.api_key=mine"])["episodes"] == 2


def test_a_policy_of_an_earlier_release_needs_its_env_named(hrl_main):
    train("sac", MAZE, 2, eval__every=0)
    shutil.move("run/policy", "sent")
    Path("sent/env.json").unlink()
    assert "Add --env" in hrl_main("eval", "sent")[2]
    status, scores, _ = hrl_main("eval", "sent", "--env", MAZE, "--episodes", "1", "--json")
    assert status == 0 and json.loads(scores)["episodes"] == 1


def test_the_window_shows_the_frames_of_the_video(monkeypatch, hrl_main):
    train("hac", MAZE, 8, eval__max_steps=3)
    shutil.move("run/policy", "sent")
    shown, screen = [], pygame.display.get_surface
    monkeypatch.setattr(
        pygame.display, "flip", lambda: shown.append(pygame.surfarray.array3d(screen()))
    )
    monkeypatch.setattr("hrl.tools.video.window.MIN_SIDE", 1)
    assert hrl_main("watch", "sent")[0] == 0
    video = hrl.rollout("sent")
    assert len(shown) == 6 and (np.transpose(shown, (0, 3, 2, 1)) == video).all()

    escape = pygame.event.Event(pygame.KEYDOWN, key=pygame.K_ESCAPE)
    monkeypatch.setattr(pygame.event, "get", lambda: [escape])
    assert hrl_main("watch", "sent", "--env", MAZE)[0] == 0 and len(shown) == 7


def test_with_no_display_watch_points_to_video(monkeypatch, hrl_main):
    train("sac", MAZE, 2, eval__every=0)
    monkeypatch.setenv("SDL_VIDEODRIVER", "no-such-driver")
    status, _, errors = hrl_main("watch", "run")
    assert status == 2 and "hrl video" in errors


def test_evaluation_does_not_look_for_the_original_files_in_workers(monkeypatch):
    Path("roaming_part.py").write_text(FILES["roaming_part.py"])
    train("sac", MAZE, 2, eval__every=0, eval__max_steps=2, imports=["roaming_part.py"])
    Path("roaming_part.py").unlink()
    monkeypatch.setattr(spare_cores, "workers_for", lambda *arguments: 2)
    assert hrl.evaluate("run")["length"] == 2
