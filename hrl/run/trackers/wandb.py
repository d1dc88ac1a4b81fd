"""Weights & Biases."""

import contextlib
import logging
import netrc
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hrl.run.config import RunConfig
from hrl.run.storage.folder import RunFolder
from hrl.run.trackers.base import Tracker, complain

log = logging.getLogger("hrl")
_MODES = {"online": "online", "run": "online", "shared": "online", "disabled": "off"}


def choose_mode(asked: str) -> str:
    """`online`, `offline` or `off`, from local settings alone."""
    if asked != "auto":
        return asked
    if from_environment := os.environ.get("WANDB_MODE", "").lower():
        mode = _MODES.get(from_environment, "offline")
        return mode if mode != "online" or is_logged_in() else "offline"
    return "online" if is_logged_in() else "offline"


def is_logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    for path in filter(None, (os.environ.get("NETRC"), "~/.netrc", "~/_netrc")):
        with contextlib.suppress(OSError, netrc.NetrcParseError, UnicodeError):
            return host in netrc.netrc(Path(path).expanduser()).hosts
    return False


def sweep_trial() -> str | None:
    """The id that a W&B sweep gave this run, if one of its agents started this process."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def start(config: RunConfig, folder: RunFolder) -> "Wandb | None":
    mode = choose_mode(config.wandb.mode)
    if mode == "online" and not is_logged_in():
        log.warning("you are not logged in to W&B, so it runs offline. Run `wandb login`.")
        mode = "offline"
    for attempt in {"online": ("online", "offline"), "offline": ("offline",)}.get(mode, ()):
        try:
            return Wandb(config, folder, attempt)
        except Exception as error:
            complain(Wandb.name, f"cannot start {attempt}", error)
    return None


class Wandb(Tracker):
    """Keeps one run id across resumes, and sends no row twice after a rollback."""

    name = "W&B"

    def __init__(self, config: RunConfig, folder: RunFolder, mode: Any) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        own = config.wandb
        self._run = run = wandb.init(
            id=sweep_trial() or folder.record["id"],
            resume="allow" if mode == "online" else None,
            mode=mode,
            dir=folder.path.resolve(),
            project=own.project or os.environ.get("WANDB_PROJECT", "hrl"),
            entity=own.entity,
            group=own.group,
            name=own.name or folder.path.resolve().name,
            config=config.to_data(),
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", init_timeout=30),
        )
        run.define_metric("step")
        run.define_metric("*", step_metric="step")
        self.location = run.url if mode == "online" else str(Path(run.dir).parent)
        """The run's address or, offline, its folder."""
        self._policy = folder.policy if own.artifact else None
        self._sent_file, self._sent = folder.path / "wandb" / "hrl-sent.txt", dict[str, int]()
        with contextlib.suppress(OSError, ValueError):
            pairs = [line.rsplit(" ", 1) for line in self._sent_file.read_text().splitlines()]
            self._sent = {kind: int(step) for kind, step in pairs}

    def numbers(self, kind: str, step: int, values: dict[str, Any]) -> None:
        if step > self._sent.get(kind, -1):
            self._run.log({**values, "step": step})
            self._sent[kind] = step
            self._sent_file.write_text("".join(f"{k} {n}\n" for k, n in self._sent.items()))

    def file(self, name: str, step: int, path: Path) -> None:
        import wandb

        is_video = path.suffix == ".mp4"  # given frames and not a file, W&B would need moviepy
        media = wandb.Video(str(path), format="mp4") if is_video else wandb.Image(str(path))
        self.numbers(name, step, {name: media})

    def close(self, status: str) -> None:
        if status == "done" and self._policy is not None:
            self._run.log_artifact(str(self._policy), name=f"policy-{self._run.id}", type="model")
        self._run.finish(exit_code=int(status == "failed"))
