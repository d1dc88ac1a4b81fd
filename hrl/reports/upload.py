"""Logging a report to Weights & Biases, as a run of its own beside the runs that it is about."""

import contextlib
import logging
import math
import secrets
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hrl.core.errors import RunError, describe
from hrl.reports import csv_files, notes
from hrl.reports.comparison import Comparison
from hrl.run.trackers import wandb as tracker
from hrl.run.trackers.wandb_client import choose_mode, session
from hrl.store.folder import Row

MODES = ("auto", "online", "offline", "off")
log = logging.getLogger("hrl")


def to_wandb(
    mode: str,
    comparison: Comparison,
    title: str,
    page: Path,
    pictures: Sequence[Path],
    tables: Mapping[str, list[Row]],
) -> None:
    """Log the figures, the tables and the page. They are kept offline if the server is down."""
    if (mode := choose_mode(mode)) == "off":
        log.warning("W&B is turned off in its own settings, so the report was not logged.")
        return
    try:
        run = _start(mode, comparison, title, page.parent)
        folder = shlex.quote(str(Path(run.dir).parent))
        try:
            _log(run, page, pictures, tables)
        except BaseException:
            with contextlib.suppress(Exception):
                run.finish(exit_code=1)
            raise
        where = None if run.offline else run.url
        try:
            run.finish()
        except TimeoutError:
            log.warning("W&B did not get it all. Run `wandb sync --include-online %s`.", folder)
            return
    except Exception as error:
        raise RunError(
            f"the report is in {page.parent}, but W&B did not take it ({describe(error)}). Check "
            "W&B's settings with `hrl doctor`, or leave out --wandb."
        ) from None
    log.info("W&B: %s", where or f"offline. To send the report, run `wandb sync {folder}`.")


def _start(mode: Any, comparison: Comparison, title: str, out: Path) -> Any:
    theirs = session().settings
    import wandb

    patience = {k: x for k, x in tracker.TIMEOUTS.items() if k not in theirs.model_fields_set}
    try:
        return wandb.init(
            id=secrets.token_hex(6),  # WANDB_RUN_ID may be that of a training run
            mode=mode,
            dir=out.resolve(),
            project=_shared(comparison, "project") or theirs.project or "hrl",
            entity=_shared(comparison, "entity") or theirs.entity,
            group=_shared(comparison, "group"),
            job_type="report",
            name=f"report: {title}" if title else "report",
            notes=" ".join([notes.method(comparison), *notes.on_data(comparison)]),
            reinit="create_new",
            settings={"silent": True, "console": "off", "finish_timeout_raises": True, **patience},
        )
    except Exception as error:
        if mode != "online":
            raise
        log.warning("W&B cannot start online (%s).", describe(error))
        return _start("offline", comparison, title, out)


def _shared(comparison: Comparison, key: str) -> str | None:
    """Return the W&B `project`, `entity` or `group` of the runs, if they agree on it."""
    values = set(filter(None, (curve.wandb.get(key) for curve in comparison.runs)))
    return values.pop() if len(values) == 1 else None


def _log(run: Any, page: Path, pictures: Sequence[Path], tables: Mapping[str, list[Row]]) -> None:
    import wandb

    media: Row = {f"report/{path.stem}": wandb.Image(str(path)) for path in pictures}
    media["report/page"] = wandb.Html(page.read_text("utf-8"), inject=False, data_is_not_path=True)
    run.log(media, commit=False)
    try:  # tables are artifacts, which a server may refuse
        run.log({f"tables/{name}": _table(rows) for name, rows in tables.items() if rows})
    except Exception as error:
        log.warning("W&B has the tables only as part of the page (%s).", describe(error))


def _table(rows: list[Row]) -> Any:
    import wandb

    names = csv_files.columns(rows)
    columns = [_column([row.get(name) for row in rows]) for name in names]
    return wandb.Table(columns=[*names], data=[list(row) for row in zip(*columns, strict=True)])


def _column(values: list[Any]) -> list[Any]:
    """Convert a column for W&B, which needs one type for all values and has no infinity."""
    values = [
        None if x == "" or (isinstance(x, float) and not math.isfinite(x)) else x for x in values
    ]
    if any(isinstance(x, str) for x in values):
        return [None if x is None else str(x) for x in values]
    return values
