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
import matplotlib

from hrl.core.errors import InputError, RunError, unknown
from hrl.reports import (
    cells,
    curves,
    figure,
    fonts,
    latex,
    look,
    notes,
    overview,
    paper,
    tasks,
    upload,
)
from hrl.reports.curves import Curve
from hrl.reports.sheet import Sheet
from hrl.reports.tables import STATISTICS, Study
from hrl.reports.tasks import Aggregate
from hrl.store import files
from hrl.store.folder import Row
from hrl.study import suites

USUAL = ("eval/success", "eval/success_any", "eval/return")
SOLVED = 0.9
MAX_VIDEO_BYTES = 60_000_000
PIXELS_PER_EM = 16
"""On the page, a figure's type is as large as the text around it."""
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
    size: str | None = None,
    font_size: float = 8,
    statistic: str = "iqm",
    seed_curves: bool = True,
    wandb: str = "off",
) -> Path:
    """Write figures, tables and one page to `out`, and return the page's path.

    Runs on different tasks are drawn and compared apart, and then aggregated over tasks.

    Args:
        sources: Sweep folders, run folders, folders of runs, or tables of curves.
        out: A folder. An earlier report in it is replaced.
        metrics: Keys of `metrics.jsonl`, in which `eval/` may be left out. For labels, give a
            mapping or write `KEY=LABEL`. By default the suite's, or else success and return.
        threshold: For the first metric, or for each by its whole key, so `{}` gives none. By
            default 0.9 for success.
        window: How many values in a row make a seed's score.
        title: Of the figures and the page. By default the sources' names; `""` gives none.
        pool_code: Count a variant's runs as one even if they were trained with different versions
            of your files. By default each version is a variant of its own.
        suite: A suite's name or file, for its protocol and published scores. A sweep of a suite
            has its own already.
        size: The width of figures and LaTeX tables: `column` (3.25in), `page` (6.75in, the
            default), or a length in `in`, `cm`, `mm` or `pt`. `3.25x2in` also sets the height.
        font_size: Of the figures' labels, in points at that size.
        statistic: `iqm` for the interquartile mean over seeds with a 95% interval, or `mean` for
            the mean and the standard deviation.
        seed_curves: Draw a thin line for each seed.
        wandb: `auto`, `online` or `offline` also logs the report to W&B, beside its runs.
    """
    chosen = look.read(size, font_size, seed_curves)
    for kind, value, known in (
        ("statistic", statistic, STATISTICS),
        ("W&B mode", wandb, upload.MODES),
    ):
        if value not in known:
            raise InputError(unknown(kind, value, known))
    sources = [sources] if isinstance(sources, str | Path) else sources
    variants = curves.load(sources, pool_code, None if suite is None else suites.read(suite)[0])
    labels = _metrics(variants, [metrics] if isinstance(metrics, str) else metrics)
    if threshold is None:
        threshold = {metric: SOLVED for metric in labels if "success" in metric}
    elif not isinstance(threshold, Mapping):
        threshold = {next(iter(labels)): threshold}
    if window < 1 or not all(map(math.isfinite, threshold.values())):
        raise InputError("the window must be 1 or more, and a threshold a finite number.")
    study = Study(variants, labels, threshold, window, statistic)
    if title is None:
        title = ", ".join(Path(source).resolve().stem for source in sources)
    page = _claim(Path(out).expanduser())
    aggregates, left_out = tasks.aggregates(study)
    tables = _tables(study, aggregates)
    sheet = Sheet(chosen, title, notes.on_data_briefly(study))
    contents = _figures(study, aggregates, tables, sheet, is_for_print=size is not None)
    texts = _pages(study, tables, left_out, contents, sheet)
    tables = {name: study.with_settings(table) for name, table in tables.items()}
    texts |= {f"{name}.csv": cells.as_csv(table) for name, table in tables.items()}
    texts["curves.csv"] = cells.as_csv(study.curves())
    for name, table in paper.tables(study, tables, left_out).items():
        texts[f"{name}.tex"] = latex.as_latex(table, chosen.width)
    _store(page.parent, contents | {name: text.encode() for name, text in texts.items()})
    if wandb != "off":
        pictures = [page.with_name(name) for name in contents if name.endswith(".png")]
        upload.to_wandb(wandb, study, title, page, pictures, tables)
    return page


def _tables(study: Study, aggregates: list[Aggregate]) -> dict[str, list[Row]]:
    tables = {
        "by-task": tasks.by_task(study),
        "over-tasks": [row for x in aggregates for row in x.summary(study.statistic)],
        "over-tasks-improvement": [row for x in aggregates for row in x.improvements()],
        "over-tasks-profile": [row for x in aggregates for row in x.profiles()],
        "summary": study.on_each_task(Study.summary),
        "improvement": study.on_each_task(Study.improvements),
        "seeds": study.on_each_task(Study.seeds),
    }
    return {name: x for name, x in tables.items() if x or f"{name}.csv" not in SOMETIMES}


def _figures(
    study: Study,
    aggregates: list[Aggregate],
    tables: Mapping[str, list[Row]],
    sheet: Sheet,
    is_for_print: bool,
) -> dict[str, bytes]:
    """The content of each figure's files, by their names."""
    contents = dict[str, bytes]()
    labels = [sheet.title, *study.variants, *study.tasks, *study.metrics.values(), *sheet.footnotes]
    with matplotlib.rc_context(sheet.look.matplotlib_settings()), fonts.covering("".join(labels)):
        drawn = {name: figure.draw(study, axis, sheet) for axis, name in CURVES.items()}
        if any(tables.get(name) for name in ("over-tasks", "over-tasks-improvement")):
            drawn = {"over-tasks": overview.draw(study, aggregates, tables, sheet)} | drawn
        for name, each in drawn.items():
            contents |= {f"{name}.{kind}": x for kind, x in figure.save(each).items()}
    tall = {k: x.get_figheight() for k, x in drawn.items() if x.get_figheight() > sheet.max_height}
    if tall and is_for_print:
        log.warning(
            "to stay readable, some figures are taller than %.3gin: %s. Choose one --metric, fewer "
            "runs, or a larger --size.",
            sheet.max_height,
            ", ".join(f"{name} ({height:.3g}in)" for name, height in tall.items()),
        )
    return contents


def _pages(
    study: Study,
    tables: Mapping[str, list[Row]],
    left_out: list[str],
    figures: Mapping[str, bytes],
    sheet: Sheet,
) -> dict[str, str]:
    """The text of `report.md` and of `index.html`."""
    method = [notes.method(study), *notes.on_data(study)]
    under = {"by-task": [*notes.on_suites(study), *left_out]}
    sections = [
        (heading, tables[name], under.get(name, []))
        for name, heading in TABLES.items()
        if tables.get(name)
    ]
    pictures = {
        about: base64.b64encode(figures[f"{name}.png"]).decode()
        for name, about in FIGURES.items()
        if f"{name}.png" in figures
    }
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(), autoescape=True)
    page = template.render(
        title=sheet.title, method=method, tasks=len(study.tasks), cells=cells, sections=sections,
        leading=sum(f"{name}.csv" in SOMETIMES for name in tables if name in TABLES),
        figures=pictures, pixels=round(PIXELS_PER_EM * sheet.look.width / sheet.look.em),
        videos=list(_videos(study.variants)),
    )  # fmt: skip
    return {"report.md": _markdown(method, sections), "index.html": page}


def _store(out: Path, contents: dict[str, bytes]) -> None:
    """Replace an earlier report. A LaTeX file without hrl's first line is the user's, and stays."""
    stale = set(SOMETIMES)
    try:
        for path in (out / f"{name}.tex" for name in TABLES):
            if not path.exists() or path.read_bytes().startswith(latex.SIGNATURE.encode()):
                stale.add(path.name)
            elif contents.pop(path.name, None):
                log.warning("%s is your own file, so it stays. Move it to get hrl's table.", path)
        with contextlib.ExitStack() as stack:  # no file is replaced until all are written
            for name, content in contents.items():
                stack.enter_context(files.replacing(out / name)).write_bytes(content)
        for name in stale - set(contents):
            (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise RunError(_cannot_write(out, error)) from None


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
    if wanted:
        pairs = (
            wanted.items() if isinstance(wanted, Mapping) else (_split(x, known) for x in wanted)
        )
        return {_key(name, known): label for name, label in pairs}
    named = dict.fromkeys(x for curve in every if curve.suite for x in curve.suite.metrics)
    for metric in named if known & set(USUAL) else ():
        if metric not in known:
            log.warning("no run has logged the suite's metric %s.", metric)
    usual = [x for x in USUAL if x in known] or [min(known & {"train/return"} or known or USUAL)]
    return {x: x for x in [metric for metric in named if metric in known] or usual}


def _split(text: str, known: set[str]) -> tuple[str, str]:
    """A metric's name and its label."""
    name, _, label = (text, "", "") if text in known else text.partition("=")
    return name.strip() if label else name, label.strip() or name


def _key(name: str, known: set[str]) -> str:
    for key in (name, f"eval/{name}"):
        if key in known:
            return key
    raise InputError(unknown("metric", name, known))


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
