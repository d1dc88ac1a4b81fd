"""Asking W&B's client about the user's settings, login and sweep, without going online.

The client reads its own settings files, the `WANDB_` variables and netrc, so hrl does not have to.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hrl.core import yaml_io
from hrl.core.errors import describe

log = logging.getLogger("hrl")


def session() -> Any:
    """The client's session in this process, with its `settings` and its open runs."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb
    from wandb.sdk.wandb_setup import singleton

    if singleton().did_environment_change() and singleton().most_recent_active_run is None:
        wandb.teardown()  # a session reads the variables only once
    return singleton()


def is_logged_in() -> bool:
    """Whether the client finds credentials for its server. The server is not asked."""
    try:
        host = session().settings.base_url
        from wandb.sdk.lib.wbauth import authenticate_session

        found = authenticate_session(host=host, source="hrl", prompt=False, update_session=False)
    except Exception as error:
        log.warning("W&B cannot use its login (%s).", describe(error))
        return False
    return found is not None


def choose_mode(asked: str) -> str:
    """Return `online`, `offline` or `off`. `auto` follows W&B's settings and the user's login."""
    mode = asked
    if asked == "auto":
        try:
            own = session().settings.mode
        except Exception as error:
            log.warning("W&B is off, since its settings are wrong (%s).", describe(error))
            return "off"
        mode = {"disabled": "off", "offline": "offline", "dryrun": "offline"}.get(own, "online")
    if mode == "online" and not is_logged_in():
        if asked == "online":
            log.warning("you are not logged in to W&B, so it runs offline. Run `wandb login`.")
        return "offline"
    return mode


def sweep_trial() -> str | None:
    """The id of this run, if the agent of a W&B sweep started it."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def spread_swept(overrides: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Turn a sweep's nested parameters into dotted keys, so that each changes only its leaves."""
    path = Path(os.environ.get("WANDB_SWEEP_PARAM_PATH", ""))
    swept = yaml_io.read_file(path) if sweep_trial() and path.is_file() else {}
    for key, value in overrides.items():
        yield from dotted(key, value) if key in swept else [(key, value)]


def dotted(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Flatten `("a", {"b": 1})` to `("a.b", 1)`. A module's `type` comes before its settings."""
    if not isinstance(value, Mapping) or not value:
        yield key, value
        return
    for name in sorted(value, key=lambda name: name != "type"):
        yield from dotted(f"{key}.{name}", value[name])
