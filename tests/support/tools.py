"""Building blocks for tests."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import hrl
from hrl.config.resolve import resolve
from hrl.core import state_file
from hrl.store import checkpoints
from hrl.training.step import Training

ROOT = Path(__file__).parents[2]
POINT, LINE = "tests.support.envs:Point", "tests.support.envs:Line"
COUNTING, BITS = "tests.support.envs:Counting", "hrl/BitFlip-v0"
ANT = "tests.support.ant:short"
HELD = "tests.support.envs:Held"
IDLE = {"type": "ddpg", "start": 10**9, "hidden": [4]}
"""A learner that never updates."""


TINY = {
    "hidden": [16], "batch_size": 16, "start": 4, "updates_per_step": 0.25, "rollout": 6,
    "epochs": 2, "warmup": 30, "joint": 30, "trials": 1, "trial_episodes": 1, "rollouts": 4,
    "replays": 1,
}  # fmt: skip


def _tiny(config, path):
    return {f"{path}.{key}": x for key, x in TINY.items() if key in type(config).model_fields}


def small(source, **settings):
    """Overrides that make every level of an agent tiny, and start it learning at once."""
    level, path, changes = resolve(source, **settings).agent, "agent", {}
    while level is not None and not level.frozen:
        if level.learner is not None:
            changes |= _tiny(level.learner, f"{path}.learner")
        for slot, module in level.slots():
            if slot.startswith(("stages", "sources", "modules")) or slot == "goal_space":
                changes |= _tiny(module, f"{path}.{slot}")
        if level.phases is not None:
            changes |= _tiny(level.phases, f"{path}.phases")
        for index, explorer in enumerate(level.explore):
            if explorer.type_name == "warmup":
                changes[f"{path}.explore.{index}.steps"] = 8
        if level.link is not None and level.link.period != 1:
            changes[f"{path}.link.period"] = 7 if path == "agent" else 3
        if level.policy is not None and "refresh" in dict(level.policy):
            changes[f"{path}.policy.refresh"] = 20
        if level.policy is not None and level.policy.type_name == "best-of-flow":
            changes |= _tiny(level.policy, f"{path}.policy")
        level, path = level.below, f"{path}.below"
    return changes


BENCH = "hrl/Workbench-v0"
OFFLINE = ("bc", "bcq", "crl", "discrete-bcq", "gcbc", "gciql", "gcivl", "hiql", "play", "qrl")


def recorded(env=POINT, out="data.h5", episodes=4, **settings):
    """A few random episodes, or scripted ones at the workbench, made once in each test."""
    if not Path(out).exists():
        hrl.collect(
            "tinker" if env == BENCH else "random", env, out=out, episodes=episodes, **settings
        )
    return out


def train(source="her", env=POINT, steps=100, out="run", wandb="off", seed=0, until=None, **more):
    """A tiny run. Double underscores in a keyword stand for dots."""
    quick = {"num_envs": 1, "video.every": 0, "eval.episodes": 2, "eval.every": 10**6}
    overrides = (
        small(source, dataset=more.get("dataset"))
        | quick
        | {key.replace("__", "."): x for key, x in more.items()}
    )
    return hrl.train(
        source, env, steps=steps, out=out, seed=seed, wandb=wandb, overrides=overrides,
        until=until, quiet=True,
    )  # fmt: skip


def collect(agent, env=POINT, steps=0, **settings):
    """A training after some steps, with no runner around it."""
    training = Training(resolve({"agent": agent, **settings}, env=env))
    while training.step < steps:
        training.advance()
    return training


def stored_rows(level):
    """Every row in a level's replay, in order."""
    return level.replay.gather(np.flatnonzero(level.replay.columns["is_row"]))


def sample(training, count=512, depth=0):
    """What a level's learner would be given."""
    agent = list(training.agent.levels())[depth]
    return agent.trainer.loaders[agent.level.get("learner")].rows(count)


def shown(training, count=512):
    """A sample, and the images that each pass of the shared encoder gets from it."""
    encoder, passes = training.agent.level.policy.input_encoder, []
    for camera in encoder.cameras:
        camera.register_forward_pre_hook(lambda _, given: passes.append(given[0]))
    return encoder.encode(sample(training, count)), passes


def camera_shapes(training):
    encoder = training.agent.level.features.encoder
    return tuple(camera.shape for camera in encoder.cameras) if encoder else ()


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def saved_state(run):
    return checkpoints.load(Path(run) / "checkpoints")["training"]


def weights(run):
    return state_file.read(Path(run) / "policy" / "weights.safetensors")


def same(a, b):
    """Whether two nested values are equal, bit for bit."""
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(same(x, y) for x, y in zip(a, b, strict=True))
    return a.tobytes() == b.tobytes() if isinstance(a, np.ndarray) else a == b


def moment(count=1, step=0, inputs=None, rng=None):
    return hrl.PolicyInput(
        None, None, torch.zeros(count, 1) if inputs is None else inputs, step, True, rng
    )


def command(*arguments, **options):
    """Run the command line in a process of its own."""
    line = [sys.executable, "-m", "hrl", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, **options)


@contextlib.contextmanager
def held_command(pattern, *arguments, **options):
    """Give the command line's process once `HELD` holds it at `pattern`. Kill it at the end."""
    line = [sys.executable, "-m", "hrl", *map(str, arguments)]
    with subprocess.Popen(line, env=os.environ | {"HOLD_AT": pattern}, **options) as process:
        try:
            wait_until(lambda: Path("held").exists() or process.poll() is not None)
            assert process.poll() is None
            yield process
        finally:
            process.kill()


def as_arguments(overrides):
    return [f"{key}={value}" for key, value in overrides.items()]


def names_in(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def resumes_exactly(source, env=POINT, steps=180, pause=75, **more):
    """Whether a run that was paused ends in the same state as one that was not."""
    train(source, env, steps, "whole", **more)
    train(source, env, pause, "parts", **more)
    train(source, env, steps, "parts", **more)
    whole, parts = saved_state("whole"), saved_state("parts")
    return all(same(whole[part], parts[part]) for part in ("modules", "replays", "envs"))


def wait_until(condition):
    deadline = time.monotonic() + 300  # only so that a fault cannot hang the tests
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1] not in ("", "Z")


def lerobot_folder(version, kind="videos"):
    """Unpack a dataset that LeRobot wrote, whose cameras are `videos` or `images`."""
    shutil.unpack_archive(ROOT / f"tests/data/lerobot/{version}.tar.xz", version, filter="data")
    return Path(version, kind).absolute()
