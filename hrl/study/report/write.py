"""Writing a report."""

import base64
import contextlib
import io
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from errno import EDQUOT, ENOSPC
from pathlib import Path

import jinja2

from hrl.core.errors import InputError, RunError, unknown
from hrl.run.storage import files
from hrl.study.report import cells, curves, figure, fonts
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
CODE = " Code is a hash of the user's files that trained a run."


def report(
    sources: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    metrics: str | Sequence[str] | Mapping[str, str] = (),
    threshold: float | Mapping[str, float] | None = None,
    window: int = 3,
    title: str | None = None,
    pool_code: bool = False,
) -> Path:
    """Write figures, tables and one page to `out`, and return the page's path.

    Args:
        sources: Sweep folders, run folders, folders of runs, or tables of curves.
        out: A folder. An earlier report in it is replaced.
        metrics: Keys of `metrics.jsonl`, perhaps with labels. By default success and return.
        threshold: For the first metric, or for each by its key. By default 0.9 for success.
        window: How many values in a row make a seed's score.
        title: Of the figures and the page. By default the sources' names; `""` gives none.
        pool_code: Count a variant's runs as one even if they were trained with different versions
            of your files. By default each version is a variant of its own.
    """
    sources = [sources] if isinstance(sources, str | Path) else sources
    variants = curves.load(sources, pool_code)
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
    except OSError as error:
        raise RunError(_cannot_write(page.parent, error)) from None
    return page


def _render(study: Study, title: str) -> dict[str, bytes]:
    """The content of each file of the report, by its name."""
    contents, pictures = {}, {}
    with fonts.covering("".join([title, *study.variants, *study.metrics.values()])):
        for axis, name in FIGURES.items():
            drawn = figure.draw(study, axis, title)
            for kind in ("pdf", "png"):
                drawn.savefig(buffer := io.BytesIO(), format=kind, dpi=110)
                contents[f"{name}.{kind}"] = buffer.getvalue()
            pictures[figure.AXES[axis]] = base64.b64encode(contents[f"{name}.png"]).decode()
    tables = dict(zip(TABLES, (study.summary(), study.improvements(), study.seeds()), strict=True))
    texts = {f"{name}.csv": cells.as_csv(table) for name, table in tables.items()}
    texts["curves.csv"] = cells.as_csv(study.curves())
    headed = {TABLES[name]: table for name, table in tables.items()}
    method = METHOD.format(window=study.window)
    if any(curve.code for curve in itertools.chain(*study.variants.values())):
        method += CODE
    sections = [f"## {heading}\n\n{cells.as_markdown(x)}" for heading, x in headed.items() if x]
    texts["report.md"] = "\n".join([f"{method}\n", *sections])
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(), autoescape=True)
    shown = {"tables": headed, "figures": pictures, "videos": list(_videos(study.variants))}
    texts["index.html"] = template.render(
        title=title, method=method, columns=cells.columns, shown=cells.shown, **shown
    )
    return contents | {name: text.encode() for name, text in texts.items()}


def _cannot_write(out: Path, error: OSError) -> str:
    fix = "Free some space, or choose" if error.errno in (ENOSPC, EDQUOT) else "Choose"
    return f"cannot write the report to {out}: {error.strerror}. {fix} another --out."


def _metrics(
    variants: Mapping[str, list[Curve]], wanted: Sequence[str] | Mapping[str, str]
) -> dict[str, str]:
    """The label of each metric to show, by its key."""
    known = {key for curve in itertools.chain(*variants.values()) for key in curve.columns}
    known -= set(curves.NOT_METRICS)
    for metric in wanted:
        if metric not in known:
            raise InputError(unknown("metric", metric, known))
    usual = [x for x in USUAL if x in known] or [min(known & {"train/return"} or known or USUAL)]
    return (
        dict(wanted) if isinstance(wanted, Mapping) and wanted else {x: x for x in wanted or usual}
    )


def _claim(out: Path) -> Path:
    """Mark `out` as a report's folder, and return its page. Refuse to overwrite others' files."""
    page = out / "index.html"
    names = [page.name, "report.md", *(f"{name}.csv" for name in (*TABLES, "curves"))]
    names += [name + suffix for name in FIGURES.values() for suffix in (".png", ".pdf")]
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
