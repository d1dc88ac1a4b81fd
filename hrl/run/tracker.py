"""Weights & Biases as a mirror of the run folder. No failure here stops training."""

import contextlib
import logging
import netrc
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hrl.core.errors import describe
from hrl.run.config import RunConfig
from hrl.run.folder import RunFolder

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


class WandbTracker:
    """Keeps one run id across resumes, and sends no row twice after a rollback."""

    def __init__(self, config: RunConfig, folder: RunFolder) -> None:
        self.location: str | None = None
        """The run's address or, offline, its folder."""
        self._folder = folder
        self._sent_file = folder.path / "wandb" / "hrl-sent.txt"
        self._sent: dict[str, int] = {}
        self._run: Any = None
        mode = choose_mode(config.wandb.mode)
        if mode == "online" and not is_logged_in():
            log.warning("you are not logged in to W&B, so it runs offline. Run `wandb login`.")
            mode = "offline"
        for attempt in {"online": ("online", "offline"), "offline": ("offline",)}.get(mode, ()):
            if self._run is None:
                with self._guarded(f"cannot start {attempt}"):
                    self._start(config, attempt)

    def log(self, kind: str, step: int, values: dict[str, Any]) -> None:
        if self._run is not None and step > self._sent.get(kind, -1):
            with self._guarded("stopped taking data"):
                self._run.log({**values, "step": step})
                self._sent[kind] = step
                self._sent_file.write_text("".join(f"{k} {n}\n" for k, n in self._sent.items()))

    def log_video(self, step: int, path: Path) -> None:
        if self._run is not None:
            with self._guarded("stopped taking data"):
                import wandb

                self.log("video", step, {"video": wandb.Video(str(path), format="mp4")})

    def log_picture(self, name: str, step: int, path: Path) -> None:
        if self._run is not None:
            with self._guarded("stopped taking data"):
                import wandb

                self.log(f"pictures/{name}", step, {f"pictures/{name}": wandb.Image(str(path))})

    def close(self, failed: bool) -> None:
        if self._run is not None:
            with self._guarded("could not finish"):
                self._run.finish(exit_code=int(failed))

    def _start(self, config: RunConfig, mode: Any) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        own = config.wandb
        run = wandb.init(
            id=self._folder.record["id"],
            resume="allow" if mode == "online" else None,
            mode=mode,
            dir=self._folder.path.resolve(),
            project=own.project or os.environ.get("WANDB_PROJECT", "hrl"),
            entity=own.entity,
            group=own.group,
            name=own.name or self._folder.path.resolve().name,
            config=config.to_data(),
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", init_timeout=30),
        )
        self._run = run
        run.define_metric("step")
        run.define_metric("*", step_metric="step")
        self.location = run.url if mode == "online" else str(Path(run.dir).parent)
        with contextlib.suppress(OSError, ValueError):
            pairs = [line.rsplit(" ", 1) for line in self._sent_file.read_text().splitlines()]
            self._sent = {kind: int(step) for kind, step in pairs}

    @contextlib.contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("W&B %s (%s). The run folder still gets everything.", what, describe(error))
            run, self._run = self._run, None
            with contextlib.suppress(Exception):
                if run is not None:
                    run.finish(exit_code=1)
