"""Writing a report."""

import base64
import contextlib
import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from errno import EDQUOT, ENOSPC
from pathlib import Path
from typing import Any

import jinja2

from hrl.core.errors import InputError, RunError, unknown
from hrl.run.storage import files
from hrl.study import suites
from hrl.study.report import cells, curves, figure, fonts, notes, overview, tasks
from hrl.study.report.curves import Curve
from hrl.study.report.tables import Study

USUAL = ("eval/success", "eval/success_any", "eval/return")
SOLVED = 0.9
MAX_VIDEO_BYTES = 60_000_000
SIGNATURE = '<meta name="generator" content="hrl report">'
TABLES = {
    "by-task": "Methods by tasks",
    "over-tasks": "Scores over tasks",
    "over-tasks-improvement": "Probability of improvement over tasks",
    "summary": "Scores",
    "improvement": "Probability of improvement",
    "seeds": "Every seed",
}
CURVES = {"step": "curves-steps", "time": "curves-time"}
FIGURES = {
    "over-tasks": "Aggregates over tasks",
    "curves-steps": "Learning curves against steps",
    "curves-time": "Learning curves against seconds",
}
SOMETIMES = (
    "by-task.csv", "over-tasks.csv", "over-tasks-improvement.csv", "over-tasks-profile.csv",
    "over-tasks.png", "over-tasks.pdf",
)  # fmt: skip
"""The files that only a report of several tasks, or of a suite, has."""
log = logging.getLogger("hrl")


def report(
    sources: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    metrics: str | Sequence[str] | Mapping[str, str] = (),
    threshold: float | Mapping[str, float] | None = None,
    window: int = 3,
    title: str | None = None,
    pool_code: bool = False,
    suite: str | Path | None = None,
) -> Path:
    """Write figures, tables and one page to `out`, and return the page's path.

    Runs on different tasks are drawn and compared apart, and then aggregated over tasks.

    Args:
        sources: Sweep folders, run folders, folders of runs, or tables of curves.
        out: A folder. An earlier report in it is replaced.
        metrics: Keys of `metrics.jsonl`, perhaps with labels. By default the suite's, or else
            success and return.
        threshold: For the first metric, or for each by its key. By default 0.9 for success.
        window: How many values in a row make a seed's score.
        title: Of the figures and the page. By default the sources' names; `""` gives none.
        pool_code: Count a variant's runs as one even if they were trained with different versions
            of your files. By default each version is a variant of its own.
        suite: A suite's name or file, for its protocol and published scores. A sweep of a suite
            has its own already.
    """
    sources = [sources] if isinstance(sources, str | Path) else sources
    variants = curves.load(sources, pool_code, None if suite is None else suites.read(suite)[0])
    labels = _metrics(variants, [metrics] if isinstance(metrics, str) else metrics)
    if threshold is None:
        threshold = {metric: SOLVED for metric in labels if "success" in metric}
    elif not isinstance(threshold, Mapping):
        threshold = {next(iter(labels)): threshold}
    if window < 1 or not all(map(math.isfinite, threshold.values())):
        raise InputError("the window must be 1 or more, and a threshold a finite number.")
    study = Study(variants, labels, threshold, window)
    if title is None:
        title = ", ".join(Path(source).resolve().stem for source in sources)
    page = _claim(Path(out).expanduser())
    contents = _render(study, title)
    try:
        with contextlib.ExitStack() as stack:  # no file is replaced until all are written
            for name, content in contents.items():
                stack.enter_context(files.replacing(page.with_name(name))).write_bytes(content)
        for name in set(SOMETIMES) - set(contents):  # left by an earlier report
            page.with_name(name).unlink(missing_ok=True)
    except OSError as error:
        raise RunError(_cannot_write(page.parent, error)) from None
    return page


def _render(study: Study, title: str) -> dict[str, bytes]:
    """The content of each file of the report, by its name."""
    aggregates, left_out = tasks.aggregates(study)
    tables = {
        "by-task": tasks.by_task(study),
        "over-tasks": [row for x in aggregates for row in x.summary()],
        "over-tasks-improvement": [row for x in aggregates for row in x.improvements()],
        "over-tasks-profile": [row for x in aggregates for row in x.profiles()],
        "summary": study.on_each_task(Study.summary),
        "improvement": study.on_each_task(Study.improvements),
        "seeds": study.on_each_task(Study.seeds),
    }
    tables = {name: x for name, x in tables.items() if x or f"{name}.csv" not in SOMETIMES}
    contents, pictures, on_data = dict[str, bytes](), {}, notes.on_data(study)
    labels = [title, *study.variants, *study.tasks, *study.metrics.values(), *on_data]
    with fonts.covering("".join(labels)):
        drawn = {name: figure.draw(study, axis, title) for axis, name in CURVES.items()}
        if any(tables.get(name) for name in ("over-tasks", "over-tasks-improvement")):
            drawn = {"over-tasks": overview.draw(study, aggregates, tables, title)} | drawn
        for name, each in drawn.items():
            contents |= {f"{name}.{kind}": x for kind, x in figure.save(each, on_data).items()}
            pictures[FIGURES[name]] = base64.b64encode(contents[f"{name}.png"]).decode()
    texts = {f"{name}.csv": cells.as_csv(table) for name, table in tables.items()}
    texts["curves.csv"] = cells.as_csv(study.curves())
    method = [notes.method(study), *on_data]
    under = {"by-task": [*notes.on_suites(study), *left_out]}
    sections = [
        (heading, tables[name], under.get(name, []))
        for name, heading in TABLES.items()
        if tables.get(name)
    ]
    texts["report.md"] = _markdown(method, sections)
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(), autoescape=True)
    shown = {"sections": sections, "figures": pictures, "videos": list(_videos(study.variants))}
    leading = sum(f"{name}.csv" in SOMETIMES for name in tables if name in TABLES)
    texts["index.html"] = template.render(
        title=title, method=method, tasks=len(study.tasks), leading=leading, cells=cells, **shown
    )
    return contents | {name: text.encode() for name, text in texts.items()}


def _markdown(method: list[str], sections: list[tuple[str, Any, list[str]]]) -> str:
    parts = [f"{cells.escaped(text)}\n" for text in method]
    for heading, table, under in sections:
        parts += [f"## {heading}\n", cells.as_markdown(table)]
        parts += [f"{cells.escaped(text)}\n" for text in under]
    return "\n".join(parts)


def _cannot_write(out: Path, error: OSError) -> str:
    fix = "Free some space, or choose" if error.errno in (ENOSPC, EDQUOT) else "Choose"
    return f"cannot write the report to {out}: {error.strerror}. {fix} another --out."


def _metrics(
    variants: Mapping[str, list[Curve]], wanted: Sequence[str] | Mapping[str, str]
) -> dict[str, str]:
    """The label of each metric to show, by its key."""
    every = list(itertools.chain(*variants.values()))
    known = {key for curve in every for key in curve.columns} - set(curves.NOT_METRICS)
    for metric in wanted:
        if metric not in known:
            raise InputError(unknown("metric", metric, known))
    if not wanted:
        named = dict.fromkeys(x for curve in every if curve.suite for x in curve.suite.metrics)
        wanted = [metric for metric in named if metric in known]
        for metric in named if known & set(USUAL) else ():
            if metric not in known:
                log.warning("no run has logged the suite's metric %s.", metric)
    usual = [x for x in USUAL if x in known] or [min(known & {"train/return"} or known or USUAL)]
    return (
        dict(wanted) if isinstance(wanted, Mapping) and wanted else {x: x for x in wanted or usual}
    )


def _claim(out: Path) -> Path:
    """Mark `out` as a report's folder, and return its page. Refuse to overwrite others' files."""
    page = out / "index.html"
    names = [page.name, "report.md", *(f"{name}.csv" for name in (*TABLES, "curves"))]
    names += [name + suffix for name in CURVES.values() for suffix in (".png", ".pdf")]
    names += SOMETIMES
    if not (page.is_file() and SIGNATURE.encode() in page.read_bytes()[:1000]):
        if taken := [name for name in names if (out / name).exists()]:
            raise InputError(f"a report would overwrite {out / taken[0]}. Choose another --out.")
        try:
            out.mkdir(parents=True, exist_ok=True)
            files.write_text(page, SIGNATURE)
        except OSError as error:
            raise InputError(_cannot_write(out, error)) from None
    return page


def _videos(variants: Mapping[str, list[Curve]]) -> Iterator[tuple[Curve, str | None]]:
    """Each run's video in base64, or None once the page is full. Variants take turns."""
    room = MAX_VIDEO_BYTES
    for curve in itertools.chain(*itertools.zip_longest(*variants.values())):
        if curve is not None and curve.video is not None:
            room -= curve.video.stat().st_size
            yield curve, base64.b64encode(curve.video.read_bytes()).decode() if room >= 0 else None
