"""The one function that draws every result."""

import csv
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import hrl

try:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter
except ImportError:
    raise hrl.InputError("figures need the `plot` extra: pip install '.[plot]'") from None


def plot_curves(
    table: Path, title: str, metrics: Mapping[str, str], targets: Mapping[str, float]
) -> Path:
    """A panel for each metric, a colour for each variant and a line for each seed."""
    curves = defaultdict(list)
    lines = [line for line in table.read_text().splitlines() if not line.startswith("#")]
    for row in csv.DictReader(lines):
        curves[row["variant"], row["seed"]].append(row)
    variants = [variant for variant, _ in curves]
    colours = {variant: f"C{i}" for i, variant in enumerate(dict.fromkeys(variants))}

    figure = Figure(figsize=(3 + 4.2 * len(metrics), 3.4), layout="constrained")
    panels = figure.subplots(1, len(metrics), squeeze=False)[0]
    handles = {}
    for panel, (metric, label) in zip(panels, metrics.items(), strict=True):
        for (variant, _), rows in curves.items():
            steps, scores = [int(r["step"]) for r in rows], [float(r[metric]) for r in rows]
            name = (
                f"{variant} ({variants.count(variant)} seed{'s' * (variants.count(variant) > 1)})"
            )
            (handles[name],) = panel.plot(
                steps, scores, color=colours[variant], alpha=0.8, marker="o", markevery=[-1], ms=4
            )
        if (target := targets.get(metric)) is not None:
            handles[f"target {target:g}"] = panel.axhline(target, color="0.4", ls=":")
        panel.set(xlabel="env steps", ylabel=label, xlim=(0, None))
        if "success" in metric:
            panel.set_ylim(-0.03, 1.03)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    figure.suptitle(title)
    figure.savefig(path := table.with_suffix(".png"), dpi=100)
    return path
