"""The checks of `hrl doctor`. Each line is `ok`, a `note`, or a `problem` with its fix."""

import contextlib
import json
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
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.checks.findings import Findings
from hrl.envs.make import MUJOCO_FIX, mujoco_is_too_new
from hrl.envs.pool import LocalPool
from hrl.envs.stacks import parts_of
from hrl.run.trackers import wandb_client
from hrl.store import record
from hrl.training.env_factory import SHARED, EnvFactory

Line = tuple[str, str]
MAX_STEPS, EARLIER_STEPS = 2000, 200
FACTS = {
    "reward_scale": "step multiplies compute_reward by {:.4g}, and so does relabelling",
    "goal_bonus": "step adds {:.4g} at the goal, and so does relabelling",
    "goal_scale": "a wrapper changes the goals' units, which relabelling undoes",
    "reward_settings": "compute_reward reads these, and relabelling follows them",
}
NOT_SEEDED = (
    "a seed does not repeat an episode, so runs are not reproducible. Call "
    "super().reset(seed=seed), and draw every random number from self.np_random."
)
NOT_RESET = (
    "an episode depends on the episodes before it, so a resumed run will differ from one that was "
    "never stopped. For an exact resume, make reset restore all of the env's state."
)
NEVER_ENDS = (
    f"an episode did not end within {MAX_STEPS} steps. If it never does, add "
    "'wrappers=[{type: TimeLimit, max_episode_steps: 200}]'."
)


def run(env: str | None, overrides: tuple[str, ...]) -> Iterator[Line]:
    config = resolve("her", overrides, env=env)
    yield from _installation()
    if config.env is not None:
        factory = EnvFactory.for_training(config)
        try:
            findings = factory.probe(agent=config.agent)
            yield from _inputs_and_actions(findings)
            yield from _task(findings)
            yield from _copies(factory, findings)
            yield from _episodes(factory, findings)
        except (InputError, RunError) as error:
            yield "problem", str(error)
        except Exception as error:
            yield "problem", f"the env raised {describe(error)}. Fix its reset or its step."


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
    login = "logged in" if wandb_client.is_logged_in() else "not logged in (see `wandb login`)"
    yield "ok", f"W&B: {login}; runs are {wandb_client.choose_mode('auto')} by default"


def _inputs_and_actions(findings: Findings) -> Iterator[Line]:
    contract, env = findings.task.contract, findings.env
    spec, units = contract.spec, contract.action_leaves[0].units
    leaves = {x: x.name for x in spec.state.leaves + spec.pixels.leaves}
    inputs = ", ".join(f"{x.name} {list(x.shape)}" for x in leaves if x.visible)
    yield "ok", f"networks see: {inputs or 'the goals alone'}"
    for leaf, name in (leaves | {x: ".".join(("goal", *x.path)) for x in spec.goal.leaves}).items():
        if leaf.encoder:
            yield "ok", f"{name} is {leaf.size} features from {leaf.encoder.model} (task.encoders)"
        elif leaf.precise:
            yield "ok", f"{name} is kept in float64, since float32 is too coarse (task.precise)"
        elif leaf.is_image and leaf.classes:
            yield "ok", f"{name} is a grid of {leaf.classes} categories, not pixels (task.symbols)"
        elif leaf.is_bytes and leaf.top < 255:
            yield "note", f"{name} is divided by {leaf.top}, not 255. For ids, set task.symbols."
        elif leaf.is_image:
            image = list(leaf.planes(np.zeros((1, leaf.size))).shape[1:])
            yield "ok", f"{name} is an image of {image} (task.images, task.channels_last)"
    for path, space in parts_of(env.observation_space):
        name = ".".join(path)
        is_read = name in (*leaves.values(), contract.achieved_goal, contract.desired_goal)
        if not (isinstance(space, ARRAYS) or is_read):
            yield "note", f"{name} is not an array, so the networks do not see it"
    yield "ok", f"actions: {spec.actions}"
    if isinstance(env.action_space, Box) and not env.action_space.is_bounded():
        span = f"{min(units.low):g} to {max(units.high):g}"
        yield "ok", f"the action space is unbounded, and the agent uses {span} (task.action_bounds)"
    if contract.action_mask:
        yield "ok", f"only actions that {contract.action_mask} allows are taken"
    if (size := team_size(env)) > 1:
        yield "ok", f"{size} agents share one policy"


def _task(findings: Findings) -> Iterator[Line]:
    task, spec = findings.task, findings.task.contract.spec
    if task.cannot_relabel:
        preset = {"continuous": "sac", "discrete": "dqn"}.get(spec.actions.kind, "ppo")
        yield "note", f"no hindsight: {task.cannot_relabel} Without it, use `{preset}`."
    else:
        radius = f"reached within {task.radius:g}" if task.radius else "no radius found yet"
        ending = "ends" if task.ends_at_goal else "has not been seen to end"
        yield "ok", f"goals: {spec.goal.size} entries, {radius}; the task {ending} at the goal"
    for key, value in task.facts.model_dump(mode="json", exclude_none=True).items():
        shown = json.dumps(value, separators=(",", ":")).replace('"', "")
        is_notable = key in FACTS and value and (key, value) != ("reward_scale", 1)
        meaning = f": {FACTS[key].format(value)}" if is_notable else ""
        yield "ok", f"task.facts.{key}={shown}{meaning}"
    if findings.wrong_rewards:
        yield "problem", findings.wrong_rewards
    if keys := sorted(task.keys_read):
        yield "ok", f"replay keeps these entries of info for the reward: {', '.join(keys)}"
    if all(np.isnan(task.successes(step)).all() for step in findings.steps):
        yield "note", "no success was reported. Set info['is_success'], or task.success."
    else:
        yield "ok", "the env reports success"
    yield from (("note", notice) for notice in findings.notices)


def _copies(factory: EnvFactory, findings: Findings) -> Iterator[Line]:
    if findings.task.facts.shares_simulator:
        yield "note", f"{SHARED.format(factory.name)} Training then uses a worker for each."
    for kept in findings.statistics:
        yield "problem" if kept.of == "observations" else "note", str(kept)


def _episodes(factory: EnvFactory, findings: Findings) -> Iterator[Line]:
    """A resume replays an episode in a new env, so compare a new env with a used one."""
    (first, ended), (second, _), (used, _) = (_play(factory, findings, n) for n in (0, 0, 3))
    if first != second:
        yield "note", NOT_SEEDED
    elif first != used:
        yield "note", NOT_RESET
    elif isinstance(findings.env, FirstOf):
        yield "ok", "a seed repeated an episode. A VectorEnv resumes from new episodes all the same"
    else:
        yield "ok", "a seed repeated an episode in a new env and in a used one, as a resume needs"
    if not ended:
        yield "note", NEVER_ENDS


def _play(factory: EnvFactory, findings: Findings, earlier_episodes: int) -> tuple[int, bool]:
    """The checksum of a seeded episode that follows some others in a new env, and if it ended."""
    pool = LocalPool(factory.make, 1, findings.task.contract, factory.options, factory.name)
    with contextlib.closing(pool):
        for seed in range(earlier_episodes, -1, -1):
            checksum, most = 0, EARLIER_STEPS if seed else MAX_STEPS
            for step in pool.random_episode(seed, np.random.default_rng(seed), most):
                after, goal = step.batch.next_observation, step.batch.next_goal
                for values in (*vars(after).values(), goal, step.reward):
                    checksum = zlib.crc32(values.tobytes(), checksum)
    return checksum, not pool.idle.any()
