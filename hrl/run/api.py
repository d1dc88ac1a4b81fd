"""The Python calls behind the commands."""

import contextlib
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from hrl.config import ogbench_files
from hrl.config.resolve import Overrides, Source, plain_overrides, read_overrides, resolve
from hrl.config.run import RunConfig
from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.core.warning_log import WarningLog
from hrl.evaluation.scoring import Evaluation
from hrl.evaluation.stored import open_run
from hrl.presets import Presets
from hrl.run import kept_presets, runner
from hrl.run.runner import Result, Until
from hrl.run.trackers.wandb_client import spread_swept, sweep_trial
from hrl.store import hub
from hrl.store.folder import RunFolder
from hrl.tools.video import encoder, recording, window


def train(
    source: Source,
    env: str | Callable[..., Any] | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    wandb: str | None = None,
    overrides: Overrides = (),
    until: Until | None = None,
    quiet: bool = False,
) -> Result:
    """Start a run, resume it, or find it finished.

    Args:
        source: A preset's name, a YAML file, an `AgentConfig`, or a mapping like such a file.
        env: A Gymnasium id, or a function that makes one env. A run on a `dataset` needs none.
        steps: The budget in env steps. A larger one extends a finished run.
        seed: The run's seed.
        out: The run folder. By default it is under `runs`, named for source, env and seed.
        wandb: `auto`, `online`, `offline` or `off`.
        overrides: Values by dotted key, or a list of `KEY=VALUE` strings.
        until: Called with all evaluation rows after each new one. True ends the run early.
        quiet: Show no progress.

    Raises:
        InputError: The input is wrong.
        RunError: The run failed, for example on NaN. Its last checkpoint is kept.
        Stopped: A signal stopped the run, after a checkpoint.
    """
    settings = {"env": env, "steps": steps, "seed": seed, "wandb.mode": wandb}
    changes: Overrides
    if hasattr(overrides, "keys"):  # a mapping, or `wandb.config`
        changes = dict(spread_swept(dict(cast(Mapping[str, Any], overrides))))
    else:
        changes = overrides if isinstance(overrides, str) else list(overrides)

    def configure(presets: Presets) -> RunConfig:
        return resolve(source, changes, None, presets=presets, **settings)

    with WarningLog() as warnings:
        path = (
            _default_folder(source, configure(Presets())) if out is None else Path(out).expanduser()
        )
        config, presets = kept_presets.config_for(
            RunFolder(path), configure, kept_presets.read(path)
        )
    return runner.run(config, path, until, quiet, presets, warnings)


def evaluate(
    run: str | Path,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    env: str | Callable[..., Any] | None = None,
    stochastic: bool = False,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Score a run's policy, by default on the run's own evaluation episodes.

    Args:
        run: A run folder, `RUN/best`, a policy's folder alone, or `hf://OWNER/NAME`.
        episodes: How many episodes to play, of each task if there are several.
        seed: Chooses the episodes. By default the run's seed.
        env: Another env to play in: a Gymnasium id, or a function that makes one.
        stochastic: Sample actions, in place of taking the best.
        overrides: Changes to the run's config, outside `agent`.

    Returns:
        `episodes`, `return`, `length`, `success` and `success_any` (None where the env reports no
        success), and the same under `NAME/` for each of the run's tasks and scenarios.
    """
    given = {"eval.episodes": episodes, "seed": seed, "eval.stochastic": stochastic or None}
    changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    changes |= _in_env(folder := RunFolder.open(run, policy_only=True), env)
    with (
        open_run(folder.chosen_policy, changes | dict(read_overrides(overrides))) as stored,
        contextlib.closing(Evaluation(stored.config, stored.task)) as evaluation,
    ):
        learning = stored.learning_agent()
        scores = {} if learning is None else evaluation.run_trials(*learning)
        scores = scores or evaluation.run(stored.agent, stored.task_options)
    return {"episodes": stored.config.eval.episodes, "success": None, "success_any": None, **scores}


def record(
    run: str | Path,
    out: str | Path | None = None,
    *,
    episodes: int | None = None,
    goal: str | Path | Sequence[str | Path] = (),
    overrides: Overrides = (),
) -> Path:
    """Record a run's policy to `out`, an mp4 or a GIF, and return that path.

    By default it is `videos/policy.mp4` in the run folder. A `goal` takes the place of the env's:
    it is a sentence, a picture's file, or numbers as text, or a list with one of these for each key
    of the goal. See `evaluate` for the other arguments.
    """
    policy = (folder := RunFolder.open(run, policy_only=True)).chosen_policy
    videos = Path("videos") if hub.is_address(folder.name) else folder.videos
    name = policy.name if folder.holds_run() else "policy"
    path = videos / f"{name}.mp4" if out is None else Path(out).expanduser()
    if path.suffix.lower() not in encoder.FORMATS or path.is_dir():
        raise InputError(f"{path} must be a file that ends in .mp4 or .gif.")
    parts = [str(x) for x in ([goal] if isinstance(goal, str | Path) else goal)]
    recording.record(policy, path, _video_changes(episodes, overrides), goal=parts)
    return path


def rollout(run: str | Path, *, episodes: int | None = None, overrides: Overrides = ()) -> Array:
    """Play a run's policy, and return its video as uint8 [time, channel, height, width]."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "frames.npy"
        policy = RunFolder.open(run, policy_only=True).chosen_policy
        recording.record(policy, path, _video_changes(episodes, overrides))
        return np.load(path, allow_pickle=False)


def watch(
    run: str | Path,
    *,
    episodes: int | None = None,
    env: str | Callable[..., Any] | None = None,
    overrides: Overrides = (),
) -> None:
    """Play a run's policy in a window, until its episodes are over or the window is closed.

    See `evaluate` for the arguments.
    """
    changes = _in_env(folder := RunFolder.open(run, policy_only=True), env)
    changes |= {} if episodes is None else {"eval.episodes": episodes}
    window.watch(folder.chosen_policy, changes | dict(read_overrides(overrides)))


def _in_env(folder: RunFolder, env: str | Callable[..., Any] | None) -> dict[str, Any]:
    """The overrides for playing in another env. Scenarios belong to the env that they were for."""
    if env is None:
        return {}
    changes: dict[str, Any] = {"env": env, "eval.env": None}
    changes |= {"eval.scenarios": {}, "video.scenario": None}
    changes["eval.tasks"] = ogbench_files.protocol(env).get("tasks", {})
    stored = folder.config().get("eval") if folder.chosen_policy.exists() else None
    return changes | ({"eval.env_kwargs": {}} if stored and stored.get("env") else {})


def _video_changes(episodes: int | None, overrides: Overrides) -> dict[str, Any]:
    """Return the overrides as plain data, which can be sent to a child process."""
    given = {} if episodes is None else {"video.episodes": episodes}
    return given | plain_overrides(overrides)


def _default_folder(source: Source, config: RunConfig) -> Path:
    name = Path(source).stem if isinstance(source, str | Path) else "agent"
    env = str(config.env).rpartition(":")[2].rpartition("/")[2].partition("#")[0]
    env = Path(config.dataset).stem if config.env is None and config.dataset else env
    parts = filter(None, (name, env, sweep_trial(), f"s{config.seed}"))
    return Path("runs") / re.sub(r"[^\w.-]+", "", "-".join(parts))
