"""The recorded figures, and the tables that docs/results.md shows of them."""

from pathlib import Path

from experiments.benchmark.cases import CASES, MEMORY, STEPS, Case
from experiments.benchmark.race import PEERS
from experiments.harness import Row, read_table, write_table


def read(table: Path) -> list[Row]:
    return read_table(table) if table.exists() else []


def record(table: Path, row: Row) -> None:
    """Add a figure to the table, replacing the same figure on the same hardware."""
    rows = {(x["what"], x["hardware"]): x for x in (*read(table), row)}
    write_table(table, list(rows.values()))


def cell(row: Row | None, ranged: bool = True) -> str:
    """The median, and then the range of the turns."""
    if row is None:
        return ""
    values = [float(row[x]) for x in ("median", "least", "most") if row.get(x, "") != ""]
    digits = ".2f" if values[0] < 100 and len(values) > 1 else ",.0f"
    median, *ends = (f"{value:{digits}}" for value in values)
    return f"{median} ({' to '.join(ends)})" if ranged and ends else median


def markdown(rows: list[Row]) -> str:
    """For one kind of hardware: the races against peers, and then every other ratio."""
    found = {row["what"]: row for row in rows}
    lines = [["work", STEPS, *(f"over {x}" for x in PEERS.values()), f"{MEMORY}, in that order"]]
    for name, case in CASES.items():
        if isinstance(case, Case) and (ours := found.get(f"{name}: {STEPS}, hrl")):
            ratios = [cell(found.get(f"{name}: {STEPS}, hrl over {x}")) for x in PEERS]
            memory = [cell(found.get(f"{name}: {MEMORY}, {x}"), False) for x in ("hrl", *PEERS)]
            lines.append(
                [f"`{name}`", cell(ours, False), *ratios, "; ".join(x or "-" for x in memory)]
            )
    others, waits = [["figure", "median and range"]], [["waiting for", "seconds"]]
    for what, row in found.items():
        name, _, figure = what.partition(": ")
        shown = isinstance(CASES.get(name), Case) and figure.endswith(("hrl", *PEERS))
        if name == "waits":
            waits.append([figure.removeprefix("seconds for "), cell(row)])
        elif not shown and MEMORY not in figure:
            others.append([f"`{name}`: {figure}", cell(row)])
    return "\n".join(_table(x) for x in (lines, others, waits) if len(x) > 1)


def _table(lines: list[list[str]]) -> str:
    head, *body = (f"| {' | '.join(line)} |\n" for line in lines)
    return head + "|---" * len(lines[0]) + "|\n" + "".join(body)
