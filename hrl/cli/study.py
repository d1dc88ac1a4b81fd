"""The commands `hrl sweep` and `hrl status`."""

import dataclasses
import json
from typing import Any

import click

from hrl.cli import options
from hrl.core.errors import RunError


@click.command()
@options.source
@click.option("--seeds", metavar="0-4", help="Numbers and ranges, such as 0-4 or 1,3,7.")
@click.option("--grid", multiple=True, metavar="KEY=A,B", help="The values of one key. Repeatable.")
@click.option("--suite", metavar="NAME|FILE", help="A benchmark's tasks: see `hrl list suites`.")
@click.option("--task", "tasks", multiple=True, metavar="NAME", help="A suite's task. Repeatable.")
@click.option(
    "--search",
    multiple=True,
    metavar="KEY=LOW:HIGH[:log]",
    help="Tune a key in a range, or among choices as KEY=A,B. Writes DIR/best.yaml. Repeatable.",
)
@click.option("--trials", type=int, metavar="N", help="How many settings a search tries.")
@click.option("--metric", metavar="NAME", help="To maximise.  [default: success, or return]")
@click.option("--minimize", is_flag=True, help="Look for the lowest --metric instead.")
@click.option("--prune/--no-prune", default=True, help="Stop hopeless trials.  [default: prune]")
@click.option("--parallel", type=int, metavar="N", help="Trials at once.  [default: as fit]")
@click.option("--finalists", type=int, metavar="N", help="Trials to confirm.  [default: up to 3]")
@click.option("--confirm", type=int, metavar="N", help="Fresh seeds for each.  [default: 3]")
@click.option("--out", required=True, metavar="DIR", help="The sweep folder.")
@click.option("--executor", type=click.Choice(["local", "ray", "slurm"]), default="local")
@click.option(
    "--option",
    "options",
    multiple=True,
    metavar="KEY=VALUE",
    help="For the executor: runs_per_gpu; cores; address; partition, time, mem, ... Repeatable.",
)
@options.env
@options.steps
@options.wandb
@options.overrides
def sweep(source: str, steps: str | None, overrides: tuple[str, ...], **settings: Any) -> None:
    """Train seeds of several variants, or search for the best settings.

    Run it again to resume whatever is unfinished.
    """
    from hrl.cli import text
    from hrl.study.search.space import is_range
    from hrl.study.sweep import sweep

    if settings["search"]:  # several ranges may follow one --search
        settings["search"] += tuple(x for x in overrides if is_range(x.partition("=")[2]))
        overrides = tuple(x for x in overrides if x not in settings["search"])
    runs = sweep(source, overrides=options.with_budget(steps, overrides), **settings)
    if settings["search"]:
        click.echo(text.search(settings["out"]))
        return
    click.echo(text.statuses(runs))
    if left := [run for run in runs if run.state != "done"]:
        raise RunError(
            f"{len(left)} of {len(runs)} runs did not finish. Each has a log beside its folder, "
            f"such as {left[0].path}.log. The same command tries them again."
        )


@click.command()
@click.argument("folder", metavar="DIR")
@options.as_json
@options.pool_code
def status(folder: str, as_json: bool, pool_code: bool) -> None:
    """Show each run's state, step, latest score and time left."""
    from hrl.cli import text
    from hrl.study.status import status

    runs = status(folder, pool_code=pool_code)
    if as_json:
        click.echo(json.dumps([dataclasses.asdict(x) for x in runs], default=str))
    else:
        click.echo("\n\n".join(filter(None, [text.statuses(runs), text.search(folder)])))
