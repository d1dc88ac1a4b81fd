"""Arranging a report's numbers as a paper's tables, with the notes that must go with them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from hrl.core.spaces import Array
from hrl.reports import differences, notes, tasks
from hrl.reports.curves import Curve
from hrl.reports.latex import Cell, Table
from hrl.reports.tables import Study
from hrl.store.folder import Row

SPREADS = {
    "iqm": "Interquartile mean over {}, with a 95% bootstrap interval.",
    "mean": "Mean ± standard deviation over {}.",
}
CHANCE = "The chance that a run of the first beats a run of the second, with a 95% interval."


def tables(study: Study, numbers: Mapping[str, list[Row]], left_out: list[str]) -> dict[str, Table]:
    """A table for each of those in `numbers` that has something to show, by the same name."""
    makers = {
        "summary": _summary, "improvement": _chances, "seeds": _seeds, "by-task": _by_task,
        "over-tasks": _over_tasks, "over-tasks-improvement": _chances,
    }  # fmt: skip
    found = {name: make(study, numbers[name]) for name, make in makers.items() if numbers.get(name)}
    for name, table in found.items():
        more = [f"A run's score is the mean of its last {study.window} values."] * (
            study.window > 1
        )
        table.notes[0] = "", " ".join([table.notes[0][1], *more]).strip()
        remarks = [*(left_out if "over-tasks" in name else ()), *notes.on_data_briefly(study)]
        if name not in ("summary", "seeds", "by-task"):  # those mark the cells concerned
            remarks[:0] = [f"{k}: {x}." for k, y in study.variants.items() if (x := _unfinished(y))]
        table.notes += [("", text) for text in remarks]
    return {name: table for name, table in found.items() if table.groups}


def _summary(study: Study, rows: list[Row]) -> Table:
    """Variants by metrics, in a group for each task."""
    heads = ["seeds", *study.metrics.values()]
    timed = [metric for metric in study.metrics if metric in study.thresholds]
    for metric in timed:
        label = f"{study.metrics[metric]} " * (len(study.metrics) > 1)
        heads.append(f"steps to {label}{study.thresholds[metric]:g}")
    about = SPREADS[study.statistic].format("seeds")
    if timed:
        about += " Steps are the median, with how many seeds got there."
    table = Table(list(map(Cell, heads)), notes=[("", about)])
    for task, own in _grouped(rows, "task").items():
        part = study.tasks[task] if task else study
        scores = {k: _scores(x, study.statistic) for k, x in _grouped(own, "metric").items()}
        table.groups[task] = []
        for number, (name, by_metric) in enumerate(_grouped(own, "variant").items()):
            remarks = [_unfinished(part.variants[name])] + [
                f"{x['with data']} with a score in {study.metrics[x['metric']]}"
                for x in by_metric
                if 0 < x["with data"] < x["complete"]
            ]
            mark = _mark(table, "; ".join(filter(None, remarks)))
            cells = [Cell(str(len(part.variants[name])), mark=mark)]
            cells += [scores[metric][number] for metric in study.metrics]
            cells += [
                Cell(_steps(x["median steps to it"]), f"({x['reached']}/{x['seeds']})")
                if x["with data"]
                else Cell()
                for x in by_metric
                if x["metric"] in timed
            ]
            table.groups[task].append((name, cells))
    return table


def _over_tasks(study: Study, rows: list[Row]) -> Table:
    by_metric = _grouped(rows, "metric")
    heads = [Cell(f"{study.metrics[k]} over {x[0]['tasks']} tasks") for k, x in by_metric.items()]
    about = SPREADS[study.statistic].format("runs")
    if study.statistic == "mean":
        about = "Mean over tasks ± the standard deviation of that mean, with one run on each task."
    columns = [
        dict(zip((row["variant"] for row in own), _scores(own, study.statistic), strict=True))
        for own in by_metric.values()
    ]
    body = [(x, [own.get(x, Cell()) for own in columns]) for x in _grouped(rows, "variant")]
    return Table(heads, {"": body}, [("", about)])


def _chances(study: Study, rows: list[Row]) -> Table:
    """Pairs of variants by metrics, in a group for each task if the rows name one."""
    metrics = list(_grouped(rows, "metric"))
    table = Table([Cell(study.metrics[x]) for x in metrics], notes=[("", CHANCE)])
    for task, own in _grouped(rows, "task").items():
        found: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
        for row in own:
            if "probability" in row:
                cell = _interval(row["probability"], row["low"], row["high"], 2)
                found[row["variant"], row["over"]][row["metric"]] = cell
        for (ours, theirs), cells in found.items():
            line = f"{ours} vs {theirs}", [cells.get(metric, Cell()) for metric in metrics]
            table.groups.setdefault(task, []).append(line)
    return table


def _seeds(study: Study, rows: list[Row]) -> Table:
    heads = ["seed", "state", "steps", *study.metrics.values()]
    table = Table(list(map(Cell, heads)), notes=[("", "")])
    for task, own in _grouped(rows, "task").items():
        digits = {metric: _decimals(row[metric] for row in own) for metric in study.metrics}
        for row in own:
            texts = [str(row["seed"]), row["state"], _steps(row["step"])]
            texts += [_number(row[metric], digits[metric]) for metric in study.metrics]
            table.groups.setdefault(task, []).append((row["variant"], list(map(Cell, texts))))
    return table


def _by_task(study: Study, _: list[Row]) -> Table:
    """Tasks by methods, as benchmarks print them, in a group for each metric."""
    is_spread = study.statistic == "mean"
    about = SPREADS["mean"].format("seeds") if is_spread else "Mean over seeds."
    table = Table([], notes=[("", about)])
    quoted = {metric: tasks.published(study, metric) for metric in study.metrics}
    others = list({name: None for own in quoted.values() for name in own})
    for name, curves in study.variants.items():
        table.heads.append(Cell(name, mark=_mark(table, differences.describe(curves))))
    table.heads += [Cell(x, mark=_mark(table, " ".join(notes.credits(study)))) for x in others]

    def line(metric: str, scores: dict[str, dict[str, Array]], among: Sequence[str]) -> list[Cell]:
        """Each method's mean over the tasks `among`, if it has a score on them all."""
        found = [
            tasks.mean_over_tasks([own[x] for x in among]) if own.keys() >= {*among} else None
            for own in scores.values()
        ]
        for name in others:
            theirs = [quoted[metric].get(name, {}).get(task, math.nan) for task in among]
            found.append((sum(theirs) / len(theirs), math.nan))
        digits = _decimals(x[0] for x in found if x)
        return [
            _plus_minus(x[0], x[1] if is_spread else math.nan, digits) if x else Cell()
            for x in found
        ]

    for metric, label in study.metrics.items():
        scores = tasks.scores_of(study, metric)
        group = [(task, line(metric, scores, [task])) for task in study.tasks]
        if len(study.tasks) > 1 and "success" in metric:
            means = line(metric, scores, list(study.tasks))
            group += [("mean", means)] * any(cell != Cell() for cell in means)
        table.groups[label if label not in table.groups else metric] = group
    return table


def _grouped(rows: list[Row], key: str) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[row.get(key, "")].append(row)
    return found


def _unfinished(curves: list[Curve]) -> str:
    states = Counter(curve.state for curve in curves if curve.state != "done")
    if not states:
        return ""
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    return f"{len(curves)} run{'s' * (len(curves) > 1)}, {counts}; last values count"


def _mark(table: Table, note: str) -> str:
    """Add a note unless the table has it, and return its mark: a, b, and after z, aa."""
    if not note:
        return ""
    marks = {text: mark for mark, text in table.notes if mark}
    if (note := note.removesuffix(".") + ".") not in marks:
        repeats, letter = divmod(len(marks), 26)
        marks[note] = chr(ord("a") + letter) * (repeats + 1)
        table.notes.append((marks[note], note))
    return marks[note]


def _scores(rows: list[Row], statistic: str) -> list[Cell]:
    """One column, with the same decimals all the way down."""
    digits = _decimals(row.get("IQM", math.nan) for row in rows)
    return [
        Cell()
        if "IQM" not in row
        else _plus_minus(row["mean"], row["std"], digits)
        if statistic == "mean"
        else _interval(row["IQM"], row["low"], row["high"], digits)
        for row in rows
    ]


def _interval(centre: float, low: float, high: float, digits: int) -> Cell:
    spread = "" if math.isnan(low) else f"[{_number(low, digits)}, {_number(high, digits)}]"
    return Cell(_number(centre, digits), spread)


def _plus_minus(mean: float, std: float, digits: int) -> Cell:
    return Cell(_number(mean, digits), "" if math.isnan(std) else f"±{_number(std, digits)}")


def _decimals(values: Iterable[float]) -> int:
    """Two, or fewer if all values are large, or more if all are small."""
    sizes = [abs(x) for x in values if x and math.isfinite(x)] or [1.0]
    if max(sizes) < 0.1:
        return 1 - math.floor(math.log10(max(sizes)))
    return 2 - (min(sizes) >= 10) - (min(sizes) >= 100)


def _number(value: float, digits: int) -> str:
    if math.isnan(value):
        return Cell().value
    text = f"{value:z,.{digits}f}" if digits <= 6 and abs(value) < 1e9 else f"{value:.2e}"
    return text.replace("-", "\N{MINUS SIGN}")


def _steps(steps: float) -> str:
    """As `12.5k` or `1.2M`."""
    if math.isinf(steps):
        return "never"
    steps = float(f"{steps:.3g}")
    size, suffix = (1e6, "M") if steps >= 1e6 else (1e3, "k") if steps >= 1e3 else (1, "")
    return f"{steps / size:g}{suffix}"
