"""The checks of `hrl doctor`. Each line is `ok`, a `note`, or a `problem` with its fix."""

from collections.abc import Iterator

import imageio_ffmpeg
import numpy as np
import torch

from hrl.core.errors import InputError, RunError, describe
from hrl.envs.adapters import gl
from hrl.envs.adapters.team import team_size
from hrl.envs.contract.probe import Findings
from hrl.envs.make import MUJOCO_FIX, mujoco_is_too_new
from hrl.envs.pool import LocalPool
from hrl.run.env_factory import EnvFactory
from hrl.run.resolve import resolve
from hrl.run.storage import folder
from hrl.run.trackers import wandb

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
            yield from _episodes(factory, findings)
        except (InputError, RunError) as error:
            yield "problem", str(error)
        except Exception as error:
            yield "problem", f"the env raised {describe(error)}. Mend its reset or its step."


def _installation() -> Iterator[Line]:
    yield "ok", ", ".join(f"{name} {version}" for name, version in folder.versions().items())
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
    if keys := task.info_keys:
        yield "ok", f"replay keeps these entries of info for the reward: {', '.join(keys)}"
    if findings.reports_success:
        yield "ok", "the env reports success"
    else:
        yield "note", "no success was reported. To have it scored, set info['is_success']."
    for notice in findings.notices:
        yield "note", notice


def _episodes(factory: EnvFactory, findings: Findings) -> Iterator[Line]:
    """Play one episode on two envs with the same seed and actions."""
    pool = LocalPool(factory.make, 2, findings.task.contract, factory.options)
    rng, same, ended = np.random.default_rng(0), True, False
    pool.reset(np.arange(pool.count), [1] * pool.count)
    for _ in range(LONGEST_TRIAL):
        lanes, seed = np.flatnonzero(pool.idle), rng.integers(2**31)
        each = [
            pool.random_actions(x, np.random.default_rng(seed)) for x in np.array_split(lanes, 2)
        ]
        outcome = pool.step(lanes, np.concatenate(each))
        seen = (*vars(outcome.next_observation).values(), outcome.next_goal)
        same &= all(np.array_equal(x[: len(x) // 2], x[len(x) // 2 :]) for x in seen)
        if ended := bool((outcome.terminated | outcome.truncated).any()):
            break
    pool.close()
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
