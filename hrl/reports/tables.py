"""Arranging a report's numbers into the tables that the page, Markdown and LaTeX show."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from hrl.core.spaces import Array
from hrl.reports import aggregates, notes, protocol
from hrl.reports.comparison import Comparison
from hrl.reports.curves import Curve
from hrl.reports.table import Cell, Table
from hrl.store.folder import Row

SPREADS = {
    "iqm": "Interquartile mean over {}, with a 95% bootstrap interval.",
    "mean": "Mean ± standard deviation over {}.",
}


def arrange(
    comparison: Comparison, numbers: Mapping[str, list[Row]], left_out: list[str]
) -> dict[str, Table]:
    """Make a table from each list of rows in `numbers` that has something to show.

    `left_out` holds the notes on what the aggregates over tasks leave out.
    """
    makers = {
        "by-task": _by_task, "over-tasks": _over_tasks, "over-tasks-improvement": _improvement,
        "summary": _summary, "improvement": _improvement, "seeds": _seeds,
    }  # fmt: skip
    tables = {k: make(comparison, numbers[k]) for k, make in makers.items() if numbers.get(k)}
    for name, table in tables.items():
        if name not in ("summary", "seeds", "by-task"):  # which have footnotes for this
            states = {k: _unfinished(curves) for k, curves in comparison.variants.items()}
            table.notes += [f"{variant}: {text}." for variant, text in states.items() if text]
        if "task" in name:
            table.notes += left_out
    return {name: table for name, table in tables.items() if table.groups}


def _summary(comparison: Comparison, rows: list[Row]) -> Table:
    """Show variants by metrics, in a group for each task."""
    labels, thresholds = comparison.metrics, comparison.thresholds
    table = Table.of(["variant", "seeds", *labels.values()])
    table.notes.append(SPREADS[comparison.statistic].format("seeds"))
    timed = [metric for metric in labels if metric in thresholds]
    table.heads += [Cell(f"steps to {_target(comparison, metric)}") for metric in timed]
    if timed:
        table.notes.append(
            f"Steps are the median seed's, until {comparison.window} values in a row average the "
            "threshold, with the number of seeds that got there."
        )
    differ = {x["metric"] for x in rows if x.get("curve crosses at") != x.get("median steps to it")}
    crossing = [metric for metric in timed if metric in differ]
    table.heads += [Cell(f"curve first at {_target(comparison, metric)}") for metric in crossing]
    for task, of_task in _group(rows, "task").items():
        variants = (comparison.tasks[task] if task else comparison).variants
        scores = {k: _scores(x) for k, x in _group(of_task, "metric").items()}
        for name, of_variant in _group(of_task, "variant").items():
            row = {x["metric"]: x for x in of_variant}
            remarks = [_unfinished(variants[name])] + [
                f"{x['with data']} with a score in {labels[metric]}"
                for metric, x in row.items()
                if 0 < x["with data"] < x["complete"]
            ]
            mark = table.footnote("; ".join(filter(None, remarks)))
            cells = [Cell(name), Cell(str(len(variants[name])), mark=mark)]
            cells += [scores[metric][name] for metric in labels]
            cells += [_median_steps(row[metric]) for metric in timed]
            cells += [Cell(_steps(row[metric]["curve crosses at"])) for metric in crossing]
            table.add(cells, task)
    return table


def _over_tasks(comparison: Comparison, rows: list[Row]) -> Table:
    """Show each variant's aggregate score over tasks, by metric."""
    by_metric = _group(rows, "metric")
    heads = [f"{comparison.metrics[k]} over {x[0]['tasks']} tasks" for k, x in by_metric.items()]
    note = SPREADS[comparison.statistic].format("runs")
    if comparison.statistic == "mean":
        note = "Mean over tasks ± the standard deviation of that mean, with one run on each task."
    table = Table.of(["variant", *heads], note)
    columns = [_scores(column) for column in by_metric.values()]
    for name in _group(rows, "variant"):
        table.add([name, *(column.get(name, Cell()) for column in columns)])
    return table


def _improvement(comparison: Comparison, rows: list[Row]) -> Table:
    """Show pairs of variants by metrics, in a group for each task if the rows name one."""
    metrics = list(_group(rows, "metric"))
    note = "The chance that a run of the first beats a run of the second, with a 95% interval."
    table = Table.of(["variants", *(comparison.metrics[x] for x in metrics)], note)
    pairs: dict[tuple[str, str, str], dict[str, Cell]] = defaultdict(dict)
    for row in rows:
        if "probability" in row:
            cell = _interval(row["probability"], row["low"], row["high"], 2)
            pairs[row.get("task", ""), row["variant"], row["over"]][row["metric"]] = cell
    for (task, first, second), cells in pairs.items():
        table.add([f"{first} vs {second}", *(cells.get(x, Cell()) for x in metrics)], task)
    return table


def _seeds(comparison: Comparison, rows: list[Row]) -> Table:
    """Show every run, in a group for each task. A footnote says why a run did not finish."""
    labels, has_code = comparison.metrics, any("code" in row for row in rows)
    timed = [metric for metric in labels if metric in comparison.thresholds]
    heads = ["variant", "seed", "state", "steps", *labels.values()]
    heads += [f"steps to {_target(comparison, metric)}" for metric in timed]
    table = Table.of(heads + ["code"] * has_code)
    for task, of_task in _group(rows, "task").items():
        digits = {metric: _decimals(row[metric] for row in of_task) for metric in labels}
        for row in of_task:
            state = Cell(row["state"], mark=table.footnote(row["cause"]))
            cells = [row["variant"], str(row["seed"]), state, _steps(row["step"])]
            cells += [_number(row[metric], digits[metric]) for metric in labels]
            cells += [_steps(row[f"steps to threshold, {metric}"]) for metric in timed]
            table.add(cells + [row.get("code", "")] * has_code, task)
    return table


def _by_task(comparison: Comparison, _: list[Row]) -> Table:
    """Show tasks by methods, as benchmarks print them, in a group for each metric."""
    has_spread = comparison.statistic == "mean"
    note = SPREADS["mean"].format("seeds") if has_spread else "Mean over seeds."
    table = Table.of(["task"], note, *notes.on_suites(comparison))
    published = {x: aggregates.published(comparison, x) for x in comparison.metrics}
    others = list({name: None for methods in published.values() for name in methods})
    for name, curves in comparison.variants.items():
        table.heads.append(Cell(name, mark=table.footnote(protocol.differences(curves))))
    table.heads += [Cell(x, mark=table.footnote(notes.credits(comparison))) for x in others]

    def means(metric: str, scores: dict[str, dict[str, Array]], tasks: Sequence[str]) -> list[Cell]:
        """Return each method's mean over `tasks`, or a dash if it lacks one of them."""
        values = [
            aggregates.mean_over_tasks([own.get(task, aggregates.NO_SCORE) for task in tasks])
            for own in scores.values()
        ]
        for name in others:
            theirs = [published[metric].get(name, {}).get(task, math.nan) for task in tasks]
            values.append((sum(theirs) / len(theirs), math.nan))
        digits = _decimals(mean for mean, _ in values)
        return [_plus_minus(mean, std if has_spread else math.nan, digits) for mean, std in values]

    for metric, label in comparison.metrics.items():
        scores = aggregates.scores_by_task(comparison, metric)
        for task in comparison.tasks:
            table.add([task, *means(metric, scores, [task])], label)
        if len(comparison.tasks) > 1 and "success" in metric:
            cells = means(metric, scores, list(comparison.tasks))
            if any(cell != Cell() for cell in cells):
                table.add(["mean", *cells], label)
    return table


def _group(rows: list[Row], key: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.get(key, "")].append(row)
    return groups


def _target(comparison: Comparison, metric: str) -> str:
    """Name a metric's threshold in a column head, with the metric if there are several."""
    label = f"{comparison.metrics[metric]} " * (len(comparison.metrics) > 1)
    return f"{label}{comparison.thresholds[metric]:g}"


def _unfinished(curves: list[Curve]) -> str:
    states = Counter(curve.state for curve in curves if curve.state != "done")
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    return counts and f"{len(curves)} run{'s' * (len(curves) > 1)}, {counts}; last values count"


def _scores(rows: list[Row]) -> dict[str, Cell]:
    """Format one column of scores with the same number of decimals, by variant."""
    digits = _decimals(row.get("IQM", math.nan) for row in rows)
    cells = {row["variant"]: Cell() for row in rows}
    for row in rows:
        if "mean" in row:
            cells[row["variant"]] = _plus_minus(row["mean"], row["std"], digits)
        elif "IQM" in row:
            cells[row["variant"]] = _interval(row["IQM"], row["low"], row["high"], digits)
    return cells


def _median_steps(row: Row) -> Cell:
    reached = f"({row['reached']}/{row['seeds']})"
    return Cell(_steps(row["median steps to it"]), reached) if row["with data"] else Cell()


def _interval(center: float, low: float, high: float, digits: int) -> Cell:
    spread = "" if math.isnan(low) else f"[{_number(low, digits)}, {_number(high, digits)}]"
    return Cell(_number(center, digits), spread)


def _plus_minus(mean: float, std: float, digits: int) -> Cell:
    return Cell(_number(mean, digits), "" if math.isnan(std) else f"±{_number(std, digits)}")


def _decimals(values: Iterable[float]) -> int:
    """Choose two decimals, or fewer if all values are large, or more if all are small."""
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
    """Format a number of steps as `12.5k`, `1.2M` or `never`."""
    if math.isinf(steps):
        return "never"
    steps = float(f"{steps:.3g}")
    size, suffix = (1e6, "M") if steps >= 1e6 else (1e3, "k") if steps >= 1e3 else (1, "")
    return f"{steps / size:g}{suffix}"
