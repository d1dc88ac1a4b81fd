"""The `hrl` command. Each subcommand imports what it needs, so that `--help` is quick."""

import contextlib
import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

import click

from hrl.cli import data, export, options, report, study
from hrl.core.errors import InputError, RunError, Stopped
from hrl.core.secrets import mask
from hrl.run.signals import Aborted


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hrl")
def cli() -> None:
    """Hierarchical and goal-conditioned reinforcement learning.

    SOURCE is a preset's name or a YAML file. KEY=VALUE overrides one key of its config, as in
    agent.learner.gamma=0.9. RUN is a run folder. Start with `hrl list`.
    """


@contextlib.contextmanager
def _quick_imports() -> Iterator[None]:
    """Pause garbage collection while PyTorch is imported, since all those objects stay alive."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@cli.command(cls=options.TakesSweptKeys)
@options.source
@options.env
@options.steps
@click.option("--seed", type=int, help="The run's seed.")
@click.option("--out", metavar="DIR", help="The run folder.  [default: runs/SOURCE-ENV-sSEED]")
@options.wandb
@options.overrides
def train(source: str, steps: str | None, overrides: tuple[str, ...], **settings: Any) -> None:
    """Start a run, resume it, or extend it with a larger --steps."""
    with _quick_imports():
        from hrl.cli import text
        from hrl.run import api

    result = api.train(source, overrides=options.with_budget(steps, overrides), **settings)
    click.echo(text.result(result))


@cli.command("eval")
@options.run
@options.episodes
@click.option("--seed", type=int, help="The seed of the episodes.  [default: the run's]")
@options.env
@click.option("--stochastic", is_flag=True, help="Sample actions instead of acting greedily.")
@options.as_json
@options.overrides
def evaluate(run: str, as_json: bool, **settings: Any) -> None:
    """Evaluate a run's policy."""
    from hrl.cli import text
    from hrl.run import api

    with options.nothing_on_stdout():
        scores = api.evaluate(run, **settings)
    click.echo(json.dumps(scores) if as_json else text.scores(scores))


@cli.command()
@options.run
@options.episodes
@click.option("--out", metavar="FILE", help="An .mp4 or .gif.  [default: RUN/videos/policy.mp4]")
@click.option(
    "--goal",
    multiple=True,
    help="A sentence, a picture or numbers, in place of the env's goal. Repeat it for each camera.",
)
@options.overrides
def video(run: str, out: str | None, **settings: Any) -> None:
    """Record a video of a run's policy."""
    from hrl.run import api

    click.echo(api.record(run, out, **settings))


@cli.command()
@options.run
@options.episodes
@options.env
@options.overrides
def watch(run: str, **settings: Any) -> None:
    """Play a run's policy in a window. Space pauses, and Esc quits."""
    from hrl.run import api

    api.watch(run, **settings)


@cli.command()
@options.run
def trust(run: str) -> None:
    """Allow the code that someone else's run names to run, from now on.

    RUN may also be a policy folder, hf://OWNER/NAME, or any folder with runs under it.
    """
    from hrl.store.trust import trust

    allowed = "".join(f"\n  {name!r}" for name in trust(run))
    click.echo(f"{run} may now run:{allowed}" if allowed else f"{run} names no code.")


@cli.command("list")
@click.argument(
    "kind", type=click.Choice(["modules", "presets", "examples", "envs", "suites"]), required=False
)
@options.as_json
def list_(kind: str | None, as_json: bool) -> None:
    """List modules with their settings, presets, examples, envs or suites."""
    from hrl.cli import catalogue

    with options.nothing_on_stdout():
        found = {k: catalogue.KINDS[k]() for k in ([kind] if kind else catalogue.KINDS)}
    if as_json:
        click.echo(json.dumps(found[kind] if kind else found))
    else:
        click.echo(catalogue.as_text(found, detailed=kind is not None))


@cli.command()
@options.source
@options.env
@options.overrides
def show(source: str, env: str | None, overrides: tuple[str, ...]) -> None:
    """Print the resolved config and the module graph, without training."""
    from hrl.cli import text
    from hrl.config.resolve import resolve

    with options.nothing_on_stdout():
        shown = text.config_and_graph(resolve(source, overrides, env=env))
    click.echo(shown)


@cli.command()
@options.env
@click.argument("given", nargs=-1, metavar="[RUN | KEY=VALUE...]")
def doctor(env: str | None, given: tuple[str, ...]) -> None:
    """Diagnose a run that does not learn, or check the installation and an env.

    Without RUN, it checks versions, rendering, W&B, and the env that --env names.
    """
    if runs := [x for x in given if "=" not in x or os.path.isdir(x)]:  # noqa: PTH112 (never raises)
        if env is not None or len(given) > 1:
            raise InputError(
                f"{runs[0]!r} is not KEY=VALUE, and a run folder takes no other arguments. Use "
                "`hrl doctor RUN`, or `hrl doctor --env ID [KEY=VALUE ...]`."
            )
        from hrl.tools.diagnostics.doctor import examine

        for level, message in examine(runs[0]):
            click.echo(f"{level:<8}{message}")
        return
    from hrl.cli import checks

    problems = 0
    for level, message in checks.run(env, given):
        click.echo(f"{level:<8}{message}")
        problems += level == "problem"
    if problems:
        raise InputError(f"{problems} problem(s) to fix: see above.")


for command in (study.sweep, study.status, report.report, export.export, data.data):
    cli.add_command(command)


def main() -> None:
    log = logging.getLogger("hrl")
    log.setLevel(logging.INFO)
    log.addHandler(handler := logging.StreamHandler())
    log.propagate = False
    handler.setFormatter(logging.Formatter("hrl: %(message)s"))
    try:
        cli.main(prog_name="hrl", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except (InputError, RunError, OSError) as error:
        log.error("error: %s", mask(str(error)))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Stopped as stop:
        how = (
            "at once, with no new checkpoint" if isinstance(stop, Aborted) else "after a checkpoint"
        )
        log.info("%s, %s. The same command resumes.", stop, how)
        sys.exit(128 + stop.signal)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(128 + signal.SIGINT)
