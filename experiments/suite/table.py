"""The suite's table in docs/results.md, from its recorded evaluations."""

import statistics
from collections.abc import Iterable

from experiments.harness import Row
from experiments.suite import FLOOR, SEEDS, TASKS, Task


def markdown(rows: Iterable[Row]) -> str:
    """Each cell has the mean of the seeds' last evaluations, the worst of them, and the budget."""
    last = {(row["task"], row["variant"], row["seed"]): float(row["score"]) for row in rows}
    presets = [*dict.fromkeys(preset for task in TASKS for preset in task.budgets)]

    def cell(task: Task, preset: str) -> str:
        scores = [x for key, x in last.items() if key[:2] == (task.name, preset)]
        if not scores:
            return ""
        mean, worst = (f"{f(scores):.{2 * task.has_goals}f}" for f in (statistics.mean, min))
        fewer = f", {len(scores)} seeds" * (len(scores) < len(SEEDS))
        if preset == FLOOR:
            return mean + fewer
        return f"{mean} ({worst}), {task.budgets[preset] / 1000:g}k{fewer}"

    lines = [["task", "random actions", *(f"`{x}`" for x in presets)]]
    lines += [[task.name, *(cell(task, x) for x in (FLOOR, *presets))] for task in TASKS]
    head, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([head, "|---" * len(lines[0]) + "|", *body])
