"""Weights & Biases: one W&B run for a run folder, with every row once, over all its launches.

Each row carries `_sent`, the last step sent of each kind of row. An online launch reads it back
from the server, and first sends what the folder has beyond it. So nothing is missing after a kill,
an outage or an offline launch, and nothing is sent twice after a return to a checkpoint.
"""

import contextlib
import json
import logging
import shlex
import sys
import urllib.parse
from pathlib import Path
from typing import Any

from hrl.config.run import RunConfig
from hrl.core.secrets import mask
from hrl.run.trackers import columns
from hrl.run.trackers.base import Tracker, complain
from hrl.run.trackers.wandb_client import choose_mode, is_logged_in, session
from hrl.store.folder import RunFolder
from hrl.tools.diagnostics.folder import PREFIX, DiagnosticsFolder

__all__ = ["choose_mode", "is_logged_in", "send_the_rest", "start"]

PATIENCE = {"init_timeout": 15.0, "finish_timeout": 10.0}
"""Seconds to wait for the server, unless the user's W&B settings say otherwise."""
EXIT_CODES = {"done": 0, "failed": 1, "preempted": 143, "stopped": 255}
log = logging.getLogger("hrl")


def start(config: RunConfig, folder: RunFolder) -> "Wandb | None":
    """Open the folder's W&B run: offline if the server is away, and None if W&B is off."""
    modes = {"online": ("online", "offline"), "offline": ("offline",), "off": ()}
    attempts = modes[choose_mode(config.wandb.mode)]
    for mode in attempts:
        try:
            return Wandb(config, folder, mode, is_fallback=mode != attempts[0])
        except Exception as error:
            complain(Wandb.name, f"cannot start {mode}", error)
    return None


def send_the_rest(config: RunConfig, folder: RunFolder) -> None:
    """For a finished run that an outage kept from the server."""
    if choose_mode(config.wandb.mode) == "online":
        try:
            Wandb(config, folder, "online").close("done")
        except Exception as error:
            complain(Wandb.name, "still lacks part of this run", error)


class Wandb(Tracker):
    name = "W&B"

    def __init__(
        self, config: RunConfig, folder: RunFolder, mode: str, is_fallback: bool = False
    ) -> None:
        self._folder, self._is_fallback = folder, is_fallback
        self._policy = folder.policy if config.wandb.artifact else None
        self._sent_file = folder.wandb_sent
        before = {"id": folder.record["id"], **folder.record.get("wandb_run", {})}
        run, self._is_ours = _open(config, folder.path.resolve(), mode, before)
        self._run = run
        try:
            run.define_metric("step")
            run.define_metric("*", step_metric="step")
            self._sent = self._already_sent(mode)
            run.summary["_sent"] = self._mark()  # the first upload, which would else split a row
            folder.note(
                wandb=run.url if mode == "online" else str(Path(run.dir).parent),
                wandb_run={"id": run.id, "project": run.project, "entity": run.entity or None},
                wandb_behind=mode == "online" or is_fallback,
            )
            self._catch_up()
        except BaseException:
            with contextlib.suppress(Exception):
                self._finish("failed")
            raise

    def numbers(self, kind: str, step: int, values: dict[str, Any]) -> None:
        if step > self._sent.get(kind, -1):
            self._sent[kind] = step
            self._run.log({**values, "step": step, "_sent": self._mark()})
            self._sent_file.write_text("".join(f"{k} {n}\n" for k, n in self._sent.items()))

    def file(self, name: str, step: int, path: Path, caption: str | None = None) -> None:
        import wandb

        if step > self._sent.get(name, -1):
            caption = f"step {step:,}" + (f": {caption}" if caption else "")
            media: Any
            if path.suffix == ".mp4":  # given frames and not a file, W&B needs moviepy
                media = wandb.Video(str(path), caption, format="mp4")
            else:
                media = wandb.Image(str(path), caption=caption)
            self.numbers(name, step, {name: media})

    def close(self, status: str) -> None:
        if status == "done" and self._policy is not None:
            self._run.log_artifact(str(self._policy), name=f"policy-{self._run.id}", type="model")
        launch, is_behind = Path(self._run.dir).parent, self._is_fallback
        try:
            self._finish(status)
        except TimeoutError:
            is_behind = True
        if is_behind:
            log.warning(
                "W&B's server did not get all of this run. When it is back, repeat this command to "
                "send the rest, or run `wandb sync --include-online %s`.",
                shlex.quote(str(launch)),
            )
        self._folder.note(wandb_behind=is_behind)

    def _mark(self) -> str:
        return json.dumps({self._folder.record["id"]: self._sent})

    def _finish(self, status: str) -> None:
        if self._is_ours:
            if status == "preempted":
                self._run.mark_preempting()
            self._run.finish(exit_code=EXIT_CODES[status])

    def _already_sent(self, mode: str) -> dict[str, int]:
        record, sent = self._folder.record, {}
        own = record["id"]
        self._sent_file.parent.mkdir(exist_ok=True)
        if self._run.id == record.get("wandb_run", {}).get("id", own):
            with contextlib.suppress(OSError, ValueError):
                pairs = [line.rsplit(" ", 1) for line in self._sent_file.read_text().splitlines()]
                sent = {kind: int(step) for kind, step in pairs}
        if mode == "online":
            summary = dict(self._run.summary)
            if "_sent" in summary or "step" not in summary:  # else an earlier hrl sent the rows
                sent = json.loads(summary.get("_sent", "{}")).get(own, {})
        if mode == "online" or not sent:  # this launch sends their rows, so `wandb sync` must not
            for launch in self._sent_file.parent.glob("*run-*/*.wandb"):
                if not launch.parent.samefile(Path(self._run.dir).parent):
                    launch.with_suffix(".wandb.synced").touch()
        return sent

    def _catch_up(self) -> None:
        """Send the folder's rows, pictures and videos that W&B lacks, in the order of steps."""
        folder, rows = self._folder, self._folder.rows()
        diagnostics = DiagnosticsFolder(folder.path)
        measured = {
            row.pop("step"): {PREFIX + name: x for name, x in row.items()}
            for row in diagnostics.rows()
        }
        items: list[tuple[int, str, Any]] = [
            (row["step"], "eval", row | measured.get(row["step"], {}))
            if "eval/return" in row
            else (row["step"], "train", row)
            for row in rows
        ]
        paths = [*folder.pictures.glob("*-*.png"), *folder.videos.glob("step-*.mp4")]
        for path in [*paths, *diagnostics.media()]:
            name, _, step = path.stem.rpartition("-")
            kind = (
                "video"
                if path.parent == folder.videos
                else f"{path.parent.name}/{urllib.parse.unquote(name)}"
            )
            if rows and step.isdecimal() and int(step) <= folder.record["step"]:
                items.append((int(step), kind, path))
        for at, kind, item in sorted(items, key=lambda item: item[0]):
            if isinstance(item, Path):
                self.file(kind, at, item, folder.record.get("captions", {}).get(item.name))
            else:
                self.numbers(kind, at, item)


def _open(config: RunConfig, path: Path, mode: Any, before: dict[str, Any]) -> tuple[Any, bool]:
    """The W&B run, and whether it was opened here. The config comes first, then W&B's settings."""
    client, own = session(), config.wandb
    import wandb

    theirs, opened = client.settings, client.most_recent_active_run
    if opened is not None and opened.id == theirs.run_id:  # as in a sweep's trial function
        opened.config.update(mask(config.to_data()), allow_val_change=True)
        return opened, False
    run_id = theirs.run_id or before["id"]
    patience = {key: x for key, x in PATIENCE.items() if key not in theirs.model_fields_set}
    command, sys.argv = sys.argv, mask(sys.argv)  # the client uploads it, and has no setting for it
    try:
        return wandb.init(
            id=run_id,
            resume="allow",
            mode="shared" if (mode, theirs.mode) == ("online", "shared") else mode,
            dir=path,
            project=own.project or theirs.project or before.get("project") or "hrl",
            entity=own.entity or theirs.entity or before.get("entity"),
            group=mask(own.group),
            name=mask(own.name or theirs.run_name or path.name),
            config=mask(config.to_data()) | {"columns": columns.of(config)},
            allow_val_change=True,
            reinit="create_new",
            settings={"silent": True, "console": "off", "finish_timeout_raises": True, **patience},
        ), True
    except BaseException:
        with contextlib.suppress(Exception):
            client.assert_service().inform_finish(run_id)  # or the id stays in use
        raise
    finally:
        sys.argv = command
