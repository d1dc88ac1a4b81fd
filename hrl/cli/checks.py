"""The checks of `hrl doctor`. Each line is `ok`, a `note`, or a `problem` with its fix."""

import zlib
from collections.abc import Iterator

import imageio_ffmpeg
import numpy as np
import torch
from gymnasium.spaces import Box

from hrl.config.resolve import resolve
from hrl.core.errors import InputError, RunError, describe
from hrl.envs.adapters import gl
from hrl.envs.adapters.team import team_size
from hrl.envs.adapters.text import ARRAYS
from hrl.envs.checks.probe import Findings
from hrl.envs.checks.rewards import audit
from hrl.envs.make import MUJOCO_FIX, mujoco_is_too_new
from hrl.envs.pool import LocalPool
from hrl.envs.stacks import parts_of
from hrl.run.trackers import wandb
from hrl.store import record
from hrl.training.env_factory import SHARED, EnvFactory

Line = tuple[str, str]
LONGEST_TRIAL = 2000


def run(env: str | None, overrides: tuple[str, ...]) -> Iterator[Line]:
    config = resolve("her", overrides, env=env)
    yield from _installation()
    if config.env is not None:
        factory = EnvFactory.for_training(config)
        try:
            findings = factory.probe()
            yield from _contract(findings)
            yield from _numbers(findings)
            yield from _copies(factory, findings)
            yield from _episodes(factory, findings)
        except (InputError, RunError) as error:
            yield "problem", str(error)
        except Exception as error:
            yield "problem", f"the env raised {describe(error)}. Mend its reset or its step."


def _installation() -> Iterator[Line]:
    yield "ok", ", ".join(f"{name} {version}" for name, version in record.versions().items())
    if mujoco_is_too_new():
        yield "problem", MUJOCO_FIX
    gpus = torch.cuda.device_count()
    yield "ok", f"devices: cpu, and {gpus or 'no'} CUDA device(s)"
    if backend := gl.choose_backend():
        yield "ok", f"rendering: MuJoCo draws with {backend}"
    else:
        yield "note", f"rendering: no OpenGL, so MuJoCo videos are drawn views. {gl.HOW_TO_GET_GL}"
    try:
        yield "ok", f"video: ffmpeg {imageio_ffmpeg.get_ffmpeg_version()}"
    except (RuntimeError, OSError):
        yield "problem", "video: there is no ffmpeg. Install it, or reinstall imageio-ffmpeg."
    login = "logged in" if wandb.is_logged_in() else "not logged in (see `wandb login`)"
    yield "ok", f"W&B: {login}; runs are {wandb.choose_mode('auto')} by default"


def _contract(findings: Findings) -> Iterator[Line]:
    task, spec = findings.task, findings.task.contract.spec
    if not findings.statistics:
        audit(findings)
    seen = [leaf for leaf in spec.state.leaves + spec.pixels.leaves if leaf.visible]
    inputs = ", ".join(
        f"{'.'.join(x.path) or 'observation'} {list(x.shape)}" for x in dict.fromkeys(seen)
    )
    yield "ok", f"networks see: {inputs or 'the goals alone'}"
    preset = {"continuous": "sac", "discrete": "dqn"}.get(spec.actions.kind, "ppo")
    yield "ok", f"actions: {spec.actions}"
    if source := task.contract.action_mask:
        yield "ok", f"only actions that {source} allows are taken"
    if (size := team_size(findings.env)) > 1:
        yield "ok", f"{size} agents share one policy"
    if task.cannot_relabel:
        yield "note", f"no hindsight: {task.cannot_relabel} Without it, use `{preset}`."
    else:
        radius = f"reached within {task.radius:g}" if task.radius else "no radius found yet"
        ending = "ends" if task.ends_at_goal else "has not been seen to end"
        yield "ok", f"goals: {spec.goal.size} entries, {radius}; the task {ending} at the goal"
        for text in findings.mended:
            yield "ok", text
        for text in findings.wrong:
            yield "problem", text
        if task.monitored and not findings.wrong:
            yield "ok", "training checks relabelled rewards against what step pays"
    if keys := sorted(task.keys_read):
        yield "ok", f"replay keeps these entries of info for the reward: {', '.join(keys)}"
    if findings.reports_success:
        yield "ok", "the env reports success"
    else:
        yield "note", "no success was reported. Set info['is_success'], or task.success."
    for notice in findings.notices + findings.slow + findings.untested:
        yield "note", notice


def _numbers(findings: Findings) -> Iterator[Line]:
    contract, env = findings.task.contract, findings.env
    spec, units = contract.spec, contract.action_leaves[0].units
    named = {x: ".".join(x.path) or "observation" for x in spec.state.leaves + spec.pixels.leaves}
    goals = {x: ".".join(("goal", *x.path)) for x in spec.goal.leaves}
    for leaf, name in (*named.items(), *goals.items()):
        if leaf.precise:
            yield "ok", f"{name} is kept in float64, as float32 would lose its moves (task.precise)"
        elif leaf.is_image and leaf.classes:
            yield "ok", f"{name} is a grid of {leaf.classes} categories, not pixels (task.symbols)"
        elif leaf.is_image and leaf.top < 255:
            yield "note", f"{name} is divided by {leaf.top}, not 255. For ids, set task.symbols."
    for path, space in parts_of(env.observation_space):
        if not isinstance(space, ARRAYS):
            yield "note", f"{'.'.join(path)} is no array, so the networks do not see it"
    if isinstance(env.action_space, Box) and not env.action_space.is_bounded():
        span = f"{min(units.low):g} to {max(units.high):g}"
        yield "ok", f"the action space is unbounded, and the agent uses {span} (task.action_bounds)"


def _copies(factory: EnvFactory, findings: Findings) -> Iterator[Line]:
    if findings.task.shares_simulator:
        yield "note", f"{SHARED.format(factory.name)} Training then uses a worker for each."
    for kept in findings.statistics:
        yield "problem" if kept.of == "observations" else "note", str(kept)


def _episodes(factory: EnvFactory, findings: Findings) -> Iterator[Line]:
    """Play one episode on two envs, one after the other, with the same seed and actions."""
    episodes = []
    for _ in range(2):
        pool = LocalPool(factory.make, 1, findings.task.contract, factory.options, factory.name)
        checksum = 0
        for step in pool.wander(1, np.random.default_rng(0), LONGEST_TRIAL):
            for values in (*vars(step.next_observation).values(), step.next_goal):
                checksum = zlib.crc32(values.tobytes(), checksum)
        episodes.append(checksum)
        pool.close()
    same, ended = episodes[0] == episodes[1], not pool.idle.any()
    if same:
        yield "ok", "a seed repeats an episode, so resuming is exact"
    else:
        yield (
            "note",
            (
                "a seed does not repeat an episode, so runs are not reproducible. Call "
                "super().reset(seed=seed), and draw every random number from self.np_random."
            ),
        )
    if not ended:
        yield (
            "note",
            (
                f"an episode did not end within {LONGEST_TRIAL} steps. If it never does, add "
                "'wrappers=[{type: TimeLimit, max_episode_steps: 200}]'."
            ),
        )
