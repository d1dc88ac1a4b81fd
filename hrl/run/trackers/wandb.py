"""The Weights & Biases tracker. A run folder is one W&B run, however often it is resumed.

Each logged row includes `_sent`, the last step sent for each kind of row. An online launch reads
it back from the server, and first sends the later rows from the run folder. So no row is missing
after a kill, an outage or an offline launch, and none is sent twice after a resume.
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
from hrl.run.trackers.base import Tracker, warn_of_failure
from hrl.run.trackers.wandb_client import choose_mode, session
from hrl.store.folder import RunFolder, is_evaluation
from hrl.tools.diagnostics.folder import PREFIX, DiagnosticsFolder

TIMEOUTS = {"init_timeout": 15.0, "finish_timeout": 10.0}
"""Seconds to wait for the server, unless the user's W&B settings say otherwise."""
EXIT_CODES = {"done": 0, "failed": 1, "preempted": 143, "stopped": 255}
log = logging.getLogger("hrl")


def start(config: RunConfig, folder: RunFolder) -> "Wandb | None":
    """Open the folder's W&B run, offline if the server is unreachable. None if W&B is off."""
    modes = {"online": ("online", "offline"), "offline": ("offline",), "off": ()}
    attempts = modes[choose_mode(config.wandb.mode)]
    for mode in attempts:
        try:
            return Wandb(config, folder, mode, is_fallback=mode != attempts[0])
        except Exception as error:
            warn_of_failure(Wandb.name, f"cannot start {mode}", error)
    return None


def upload_missing(config: RunConfig, folder: RunFolder) -> None:
    """Upload the part of a finished run that the server missed during an outage."""
    if choose_mode(config.wandb.mode) == "online":
        try:
            Wandb(config, folder, "online").close("done")
        except Exception as error:
            warn_of_failure(Wandb.name, "still lacks part of this run", error)


class Wandb(Tracker):
    name = "W&B"

    def __init__(
        self, config: RunConfig, folder: RunFolder, mode: str, is_fallback: bool = False
    ) -> None:
        self._folder, self._is_fallback = folder, is_fallback
        self._policy = folder.policy if config.wandb.artifact else None
        self._sent_file = folder.wandb_sent
        previous = {"id": folder.record["id"], **folder.record.get("wandb_run", {})}
        run, self._owns_run = _open(config, folder.path.resolve(), mode, previous)
        self._run = run
        try:
            run.define_metric("step")
            run.define_metric("*", step_metric="step")
            self._sent = self._already_sent(mode)
            run.summary["_sent"] = self._sent_as_json()  # or the first upload splits a row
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
            self._run.log({**values, "step": step, "_sent": self._sent_as_json()})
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

    def _sent_as_json(self) -> str:
        return json.dumps({self._folder.record["id"]: self._sent})

    def _finish(self, status: str) -> None:
        if self._owns_run:
            if status == "preempted":
                self._run.mark_preempting()
            self._run.finish(exit_code=EXIT_CODES[status])

    def _already_sent(self, mode: str) -> dict[str, int]:
        """The last step that W&B has of each kind of row, from the server or from a local file."""
        record, sent = self._folder.record, {}
        own = record["id"]
        self._sent_file.parent.mkdir(exist_ok=True)
        if self._run.id == record.get("wandb_run", {}).get("id", own):
            with contextlib.suppress(OSError, ValueError):
                pairs = [line.rsplit(" ", 1) for line in self._sent_file.read_text().splitlines()]
                sent = {kind: int(step) for kind, step in pairs}
        if mode == "online":
            summary = dict(self._run.summary)
            if "_sent" in summary or "step" not in summary:  # else only the local file knows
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
        measures = {
            row.pop("step"): {PREFIX + name: x for name, x in row.items()}
            for row in diagnostics.rows()
        }
        items: list[tuple[int, str, Any]] = [
            (row["step"], "eval", row | measures.get(row["step"], {}))
            if is_evaluation(row)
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


def _open(config: RunConfig, path: Path, mode: Any, previous: dict[str, Any]) -> tuple[Any, bool]:
    """Return the W&B run, and whether it was opened here. The config overrides W&B's settings."""
    client, own = session(), config.wandb
    import wandb

    settings, opened = client.settings, client.most_recent_active_run
    if opened is not None and opened.id == settings.run_id:  # as in a sweep's trial function
        opened.config.update(mask(config.to_data()), allow_val_change=True)
        return opened, False
    run_id = settings.run_id or previous["id"]
    timeouts = {key: x for key, x in TIMEOUTS.items() if key not in settings.model_fields_set}
    command, sys.argv = sys.argv, mask(sys.argv)  # the client uploads it, and has no setting for it
    try:
        return wandb.init(
            id=run_id,
            resume="allow",
            mode="shared" if (mode, settings.mode) == ("online", "shared") else mode,
            dir=path,
            project=own.project or settings.project or previous.get("project") or "hrl",
            entity=own.entity or settings.entity or previous.get("entity"),
            group=mask(own.group),
            name=mask(own.name or settings.run_name or path.name),
            config=mask(config.to_data()) | {"columns": columns.of(config)},
            allow_val_change=True,
            reinit="create_new",
            settings={"silent": True, "console": "off", "finish_timeout_raises": True, **timeouts},
        ), True
    except BaseException:
        with contextlib.suppress(Exception):
            client.assert_service().inform_finish(run_id)  # or the id stays in use
        raise
    finally:
        sys.argv = command
