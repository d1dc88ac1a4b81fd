"""The command `hrl report`, which compares runs."""

from typing import Any

import click

from hrl.cli import options
from hrl.core.errors import InputError


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="DIR...")
@click.option("--out", required=True, metavar="FOLDER", help="Where the report goes.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="KEY[=LABEL]",
    help="Such as 'eval/success=Success rate'. Repeatable.  [default: success and return]",
)
@click.option("--threshold", type=float, help="For the first metric.  [default: 0.9 for success]")
@click.option("--no-threshold", is_flag=True, help="Draw no threshold, and give no steps to it.")
@click.option("--window", type=click.IntRange(min=1), default=3, help="Values in a seed's score.")
@click.option("--title", help="Of the figures and the page; '' for none.  [default: the DIRs]")
@click.option("--suite", metavar="NAME|FILE", help="To compare with.  [default: the sweep's own]")
@options.pool_code
@click.option(
    "--size",
    metavar="WIDTH[xHEIGHT]",
    help="column (3.25in), page (6.75in), or such as 8.5cm, 241pt or 3.25x2in.  [default: page]",
)
@click.option("--font-size", type=float, default=8, help="In points, at that size.  [default: 8]")
@click.option(
    "--statistic",
    type=click.Choice(["iqm", "mean"]),
    default="iqm",
    help="iqm, the default, has a 95% interval, and mean the standard deviation.",
)
@click.option("--seed-curves/--no-seed-curves", default=True, help="A thin line for each seed.")
@click.option(
    "--wandb",
    type=click.Choice(["auto", "online", "offline", "off"]),
    default="off",
    help="Also log the report to W&B. auto is online if you are logged in.  [default: off]",
)
def report(sources: tuple[str, ...], out: str, no_threshold: bool, **settings: Any) -> None:
    """Draw learning curves, and tabulate scores with their intervals."""
    from hrl.reports.write import report

    if no_threshold:
        if settings["threshold"] is not None:
            raise InputError("give --threshold or --no-threshold, not both.")
        settings["threshold"] = {}
    click.echo(report(sources, out, **settings))
