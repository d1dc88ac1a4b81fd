"""Writing a report: `report` loads the curves, computes the numbers, and writes every file."""

import base64
import contextlib
import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from errno import EDQUOT, ENOSPC
from pathlib import Path

import jinja2

from hrl.core.errors import InputError, RunError, unknown
from hrl.reports import aggregate_figure, aggregates, curve_figure, latex, layout, notes, upload
from hrl.reports.comparison import Comparison
from hrl.reports.csv_files import as_csv
from hrl.reports.curves import AXES, Curve, load_curves
from hrl.reports.style import Style
from hrl.reports.table import Table, escape_markdown
from hrl.reports.tables import arrange
from hrl.store import files
from hrl.store.folder import Row
from hrl.study import suites

DEFAULT_METRICS = ("eval/success", "eval/success_any", "eval/return")
SUCCESS_THRESHOLD = 0.9
MAX_VIDEO_BYTES = 60_000_000
PIXELS_PER_EM = 16
"""On the page, this makes a figure's type as large as the text around it."""
SIGNATURE = '<meta name="generator" content="hrl report">'
TABLES = {
    "by-task": "Tasks by methods",
    "over-tasks": "Scores over tasks",
    "over-tasks-improvement": "Probability of improvement over tasks",
    "summary": "Scores",
    "improvement": "Probability of improvement",
    "seeds": "Every seed",
}
FIGURES = {
    "over-tasks": "Aggregates over tasks",
    "curves-steps": "Learning curves against steps",
    "curves-time": "Learning curves against seconds",
}
FILES = (
    "index.html", "report.md", "curves.csv", "over-tasks-profile.csv",
    *(f"{name}.csv" for name in TABLES),
    *(f"{name}.{suffix}" for name in FIGURES for suffix in ("pdf", "png")),
)  # fmt: skip
"""Every file that a report may write, apart from its LaTeX tables."""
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
    """Write figures, tables and one web page to `out`, and return the page's path.

    Runs are compared within each task, and then aggregated over tasks.

    Args:
        sources: Sweep folders, run folders, folders of runs, or CSV files of curves.
        out: The report's folder. An earlier report in it is replaced.
        metrics: Keys of `metrics.jsonl`, in which `eval/` may be left out. To label them, give a
            mapping or write `KEY=LABEL`. The default is the suite's, or else success and return.
        threshold: A number for the first metric, or a mapping from whole keys to numbers. `{}`
            means none. The default is 0.9 for success.
        window: The number of consecutive values that are averaged into a run's score.
        title: The title of the figures and the page, or `""`. The default is the sources' names.
        pool_code: Count a variant's runs together even if different versions of your files trained
            them. By default each version is a variant of its own.
        suite: The name or file of a suite, for its protocol and published scores. A sweep over a
            suite needs none.
        size: The width of figures and LaTeX tables: `column` (3.25in), `page` (6.75in, the
            default), or a length in `in`, `cm`, `mm` or `pt`. `3.25x2in` also sets the height.
        font_size: The size of the figures' labels, in points.
        statistic: `iqm` for the interquartile mean over seeds with a 95% interval, or `mean` for
            the mean and the standard deviation.
        seed_curves: Draw a thin line for each seed.
        wandb: `auto`, `online` or `offline` also logs the report to W&B, beside its runs.
    """
    style = Style.parse(size, font_size, seed_curves)
    if statistic not in ("iqm", "mean"):
        raise InputError(unknown("statistic", statistic, ("iqm", "mean")))
    if wandb not in upload.MODES:
        raise InputError(unknown("W&B mode", wandb, upload.MODES))
    sources = [sources] if isinstance(sources, str | Path) else sources
    variants = load_curves(sources, pool_code, None if suite is None else suites.read(suite)[0])
    labels = _choose_metrics(variants, [metrics] if isinstance(metrics, str) else metrics)
    if threshold is None:
        threshold = {metric: SUCCESS_THRESHOLD for metric in labels if "success" in metric}
    elif not isinstance(threshold, Mapping):
        threshold = {next(iter(labels)): threshold}
    if window < 1 or not all(map(math.isfinite, threshold.values())):
        raise InputError("the window must be 1 or more, and a threshold a finite number.")
    comparison = Comparison(variants, labels, threshold, window, statistic)
    if title is None:
        title = ", ".join(Path(source).resolve().stem for source in sources)
    style = replace(style, title=title, footnotes=notes.on_data(comparison, brief=True))
    page = _claim_folder(Path(out).expanduser())

    numbers, left_out = aggregates.over_tasks(comparison)
    for name, make in (
        ("summary", Comparison.summary),
        ("improvement", Comparison.improvement),
        ("seeds", Comparison.seeds),
    ):
        numbers[name] = comparison.on_each_task(make)
    tables = arrange(comparison, numbers, left_out)
    figures = _figures(comparison, numbers, style)
    numbers = {name: comparison.with_settings(rows) for name, rows in numbers.items()}

    texts = _pages(comparison, tables, figures, style)
    texts |= {f"{name}.csv": as_csv(rows) for name, rows in numbers.items()}
    texts["curves.csv"] = as_csv(comparison.curves())
    for name, table in tables.items():  # a LaTeX table is read without the page around it
        all_notes = [*notes.on_scores(comparison), *table.notes, *style.footnotes]
        texts[f"{name}.tex"] = latex.as_latex(replace(table, notes=all_notes), style.width)
    _write_files(page.parent, figures | {name: text.encode() for name, text in texts.items()})
    if wandb != "off":
        pictures = [page.with_name(name) for name in figures if name.endswith(".png")]
        upload.to_wandb(wandb, comparison, title, page, pictures, numbers)
    return page


def _choose_metrics(
    variants: Mapping[str, list[Curve]], wanted: Sequence[str] | Mapping[str, str]
) -> dict[str, str]:
    """Return the label of each metric to show, by its key. No two labels are the same."""
    curves = list(itertools.chain(*variants.values()))
    logged = {key for curve in curves for key in curve.columns} - set(AXES)
    if not wanted:
        of_suites = dict.fromkeys(x for curve in curves if curve.suite for x in curve.suite.metrics)
        usual = [metric for metric in DEFAULT_METRICS if metric in logged]
        for metric in of_suites.keys() - logged if usual else ():
            log.warning("no run has logged the suite's metric %s.", metric)
        fallback = min(logged & {"eval/loss", "train/return"} or logged or DEFAULT_METRICS)
        return {x: x for x in [x for x in of_suites if x in logged] or usual or [fallback]}
    labels: dict[str, str] = {}
    for name in wanted:
        label = wanted[name] if isinstance(wanted, Mapping) else ""
        if not label and name not in logged:
            name, _, label = (part.strip() for part in name.partition("="))
        if (key := name if name in logged else f"eval/{name}") not in logged:
            raise InputError(unknown("metric", name, logged))
        labels[key] = f"{label} ({key})" if label in labels.values() else label or name
    return labels


def _figures(
    comparison: Comparison, numbers: Mapping[str, list[Row]], style: Style
) -> dict[str, bytes]:
    """Draw the figures, and return the content of their files by name."""
    names = [*comparison.variants, *comparison.tasks, *comparison.metrics.values()]
    with style.applied(names):
        figures = {}
        if "over-tasks" in numbers or "over-tasks-improvement" in numbers:
            figures["over-tasks"] = aggregate_figure.draw(comparison, numbers, style)
        figures["curves-steps"] = curve_figure.draw(comparison, "step", style)
        figures["curves-time"] = curve_figure.draw(comparison, "time", style)
        saved = {f"{k}.{suffix}": y for k, x in figures.items() for suffix, y in layout.save(x)}
    heights = {name: figure.get_figheight() for name, figure in figures.items()}
    tall = [f"{name} ({x:.3g}in)" for name, x in heights.items() if x > style.max_height]
    if tall and style.for_print:
        log.warning(
            "to stay readable, some figures are taller than %.3gin: %s. Choose one --metric, fewer "
            "runs, or a larger --size.",
            style.max_height, ", ".join(tall),
        )  # fmt: skip
    return saved


def _pages(
    comparison: Comparison, tables: Mapping[str, Table], figures: Mapping[str, bytes], style: Style
) -> dict[str, str]:
    """Return the text of `report.md` and of `index.html`."""
    method = [notes.method(comparison), *notes.on_data(comparison)]
    markdown = [*map(escape_markdown, method)]
    markdown += [f"## {TABLES[name]}\n\n{table.as_markdown()}" for name, table in tables.items()]
    pictures = {
        caption: base64.b64encode(figures[f"{name}.png"]).decode()
        for name, caption in FIGURES.items()
        if f"{name}.png" in figures
    }
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(), autoescape=True)
    page = template.render(
        title=style.title, method=method, headings=TABLES, tables=tables, figures=pictures,
        pixels=round(PIXELS_PER_EM * style.width / style.em), tasks=len(comparison.tasks),
        videos=list(_videos(comparison.variants)),
    )  # fmt: skip
    return {"report.md": "\n\n".join(markdown) + "\n", "index.html": page}


def _videos(variants: Mapping[str, list[Curve]]) -> Iterator[tuple[Curve, str | None]]:
    """Yield each run's video in base64, or None once the page is full. Variants take turns."""
    room = MAX_VIDEO_BYTES
    for curve in itertools.chain(*itertools.zip_longest(*variants.values())):
        if curve is not None and curve.video is not None:
            room -= curve.video.stat().st_size
            yield curve, base64.b64encode(curve.video.read_bytes()).decode() if room >= 0 else None


def _claim_folder(out: Path) -> Path:
    """Mark `out` as a report's folder, and return its page. Refuse to overwrite other files."""
    page = out / "index.html"
    if not (page.is_file() and SIGNATURE.encode() in page.read_bytes()[:1000]):
        if taken := [name for name in FILES if (out / name).exists()]:
            raise InputError(f"a report would overwrite {out / taken[0]}. Choose another --out.")
        try:
            out.mkdir(parents=True, exist_ok=True)
            files.write_text(page, SIGNATURE)
        except OSError as error:
            raise InputError(_cannot_write(out, error)) from None
    return page


def _write_files(out: Path, contents: dict[str, bytes]) -> None:
    """Replace an earlier report. A LaTeX file without hrl's first line is the user's, and stays."""
    ours = set(FILES)
    try:
        for path in (out / f"{name}.tex" for name in TABLES):
            if not path.exists() or path.read_bytes().startswith(latex.SIGNATURE.encode()):
                ours.add(path.name)
            elif contents.pop(path.name, None):
                log.warning("%s is your own file, so it stays. Move it to get hrl's table.", path)
        with contextlib.ExitStack() as stack:  # no file is replaced until all are written
            for name, content in contents.items():
                stack.enter_context(files.replacing(out / name)).write_bytes(content)
        for name in ours - set(contents):
            (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise RunError(_cannot_write(out, error)) from None


def _cannot_write(out: Path, error: OSError) -> str:
    fix = "Free some space, or choose" if error.errno in (ENOSPC, EDQUOT) else "Choose"
    return f"cannot write the report to {out}: {error.strerror}. {fix} another --out."
