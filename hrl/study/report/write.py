"""Writing a report."""

import base64
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jinja2

from hrl.core.errors import InputError, unknown
from hrl.run.storage import files
from hrl.study.report import cells, curves, figure
from hrl.study.report.curves import Curve
from hrl.study.report.tables import Study

USUAL = ("eval/success", "eval/success_any", "eval/return")
SOLVED = 0.9
MAX_VIDEO_BYTES = 60_000_000
SIGNATURE = '<meta name="generator" content="hrl report">'
TABLES = {"summary": "Scores", "improvement": "Probability of improvement", "seeds": "Every seed"}
FIGURES = {"step": "curves-steps", "time": "curves-time"}
METHOD = (
    "A seed's score is the mean of its last {window} values, and it reaches a threshold when "
    "{window} in a row average that. IQM is the interquartile mean over seeds. Bands, and the "
    "columns low and high, are 95% bootstrap intervals, which are too narrow under about ten "
    "seeds. A seed that failed or ended early counts with its last values."
)


def report(
    sources: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    metrics: str | Sequence[str] | Mapping[str, str] = (),
    threshold: float | Mapping[str, float] | None = None,
    window: int = 3,
    title: str | None = None,
) -> Path:
    """Write figures, tables and one page to `out`, and return the page.

    Args:
        sources: Sweep folders, run folders, folders of runs, or tables of curves.
        out: A folder. An earlier report in it is replaced.
        metrics: Keys of `metrics.jsonl`, perhaps with labels. By default success and return.
        threshold: For the first metric, or for each by its key. By default 0.9 for success.
        window: How many values in a row make a seed's score.
        title: By default the sources' names.
    """
    sources = [sources] if isinstance(sources, str | Path) else sources
    variants = curves.load(sources)
    labels = _metrics(variants, [metrics] if isinstance(metrics, str) else metrics)
    if threshold is None:
        threshold = {metric: SOLVED for metric in labels if "success" in metric}
    elif not isinstance(threshold, Mapping):
        threshold = {next(iter(labels)): threshold}
    if window < 1 or not all(map(math.isfinite, threshold.values())):
        raise InputError("the window must be 1 or more, and a threshold a finite number.")
    study = Study(variants, labels, threshold, window)
    title = title or ", ".join(Path(source).resolve().stem for source in sources)
    page = _claim(Path(out).expanduser())

    pictures = {}
    for axis, name in FIGURES.items():
        drawn = figure.draw(study, axis, title)
        for suffix in (".pdf", ".png"):
            with files.replacing(path := page.with_name(name + suffix)) as partial:
                drawn.savefig(partial, dpi=110)
        pictures[figure.AXES[axis]] = base64.b64encode(path.read_bytes()).decode()
    tables = dict(zip(TABLES, (study.summary(), study.improvements(), study.seeds()), strict=True))
    for name, table in {**tables, "curves": study.curves()}.items():
        files.write_text(page.with_name(f"{name}.csv"), cells.as_csv(table))
    headed, method = {TABLES[name]: x for name, x in tables.items()}, METHOD.format(window=window)
    sections = [f"## {heading}\n\n{cells.as_markdown(x)}" for heading, x in headed.items() if x]
    files.write_text(page.with_name("report.md"), "\n".join([f"{method}\n", *sections]))
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(), autoescape=True)
    shown = {"tables": headed, "figures": pictures, "videos": list(_videos(variants))}
    html = template.render(
        title=title, method=method, columns=cells.columns, shown=cells.shown, **shown
    )
    files.write_text(page, html)
    return page


def _metrics(
    variants: Mapping[str, list[Curve]], wanted: Sequence[str] | Mapping[str, str]
) -> dict[str, str]:
    rows = (row for curve in itertools.chain(*variants.values()) for row in curve.rows)
    known = {key for row in rows for key in row} - set(curves.NOT_METRICS)
    for metric in wanted:
        if metric not in known:
            raise InputError(unknown("metric", metric, known))
    usual = [x for x in USUAL if x in known] or [min(known & {"train/return"} or known or USUAL)]
    return (
        dict(wanted) if isinstance(wanted, Mapping) and wanted else {x: x for x in wanted or usual}
    )


def _claim(out: Path) -> Path:
    """The page's path, unless a report would overwrite somebody's files."""
    page = out / "index.html"
    names = [page.name, "report.md", *(f"{name}.csv" for name in (*TABLES, "curves"))]
    names += [name + suffix for name in FIGURES.values() for suffix in (".png", ".pdf")]
    if not (page.is_file() and SIGNATURE.encode() in page.read_bytes()[:1000]):
        if taken := [name for name in names if (out / name).exists()]:
            raise InputError(f"a report would overwrite {out / taken[0]}. Choose another --out.")
        try:
            out.mkdir(parents=True, exist_ok=True)
            page.write_text(SIGNATURE)
        except OSError as error:
            raise InputError(f"cannot write to {out}: {error.strerror}.") from None
    return page


def _videos(variants: Mapping[str, list[Curve]]) -> Iterator[tuple[Curve, str | None]]:
    """Every variant's first seed comes before any second, so that all get a share of the room."""
    room = MAX_VIDEO_BYTES
    for curve in itertools.chain(*itertools.zip_longest(*variants.values())):
        if curve is not None and curve.video is not None:
            room -= curve.video.stat().st_size
            yield curve, base64.b64encode(curve.video.read_bytes()).decode() if room >= 0 else None
