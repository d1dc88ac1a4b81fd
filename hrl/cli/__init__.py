"""The `hrl` command. Each subcommand imports what it needs, so that `--help` is quick."""

import contextlib
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

import click

from hrl.core.errors import InputError, RunError, Stopped

_source = click.argument("source")
_run = click.argument("run")
_overrides = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
_env = click.option("--env", metavar="ID", help="A Gymnasium id, or my_module:MyEnv-v0.")
_episodes = click.option("--episodes", type=click.IntRange(min=1), help="How many to play.")
_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hrl")
def cli() -> None:
    """Hierarchical and goal-conditioned reinforcement learning.

    SOURCE is a preset or a YAML file. KEY=VALUE changes one key of its config, by a dotted path.
    """


@cli.command()
@_source
@_env
@click.option("--steps", metavar="N", help="The budget in env steps, such as 200000 or 2e5.")
@click.option("--seed", type=int, help="The run's seed.")
@click.option("--out", metavar="DIR", help="The run folder.  [default: runs/SOURCE-ENV-sSEED]")
@click.option(
    "--wandb",
    type=click.Choice(["auto", "online", "offline", "off"]),
    help="auto, the default, is online if you are logged in.",
)
@_overrides
def train(source: str, steps: str | None, overrides: tuple[str, ...], **options: Any) -> None:
    """Start a run, resume it, or extend it with a larger --steps."""
    from hrl.cli import text
    from hrl.run import api

    budget = [] if steps is None else [f"steps={steps}"]
    click.echo(text.result(api.train(source, overrides=[*budget, *overrides], **options)))


@cli.command("eval")
@_run
@_episodes
@click.option("--seed", type=int, help="Chooses the episodes.  [default: the run's]")
@_env
@click.option("--stochastic", is_flag=True, help="Sample actions instead of taking the best.")
@_json
@_overrides
def evaluate(run: str, as_json: bool, **options: Any) -> None:
    """Score a run's policy."""
    from hrl.cli import text
    from hrl.run import api

    with _nothing_on_stdout():
        scores = api.evaluate(run, **options)
    click.echo(json.dumps(scores) if as_json else text.scores(scores))


@cli.command()
@_run
@_episodes
@click.option("--out", metavar="FILE", help="An .mp4 or .gif.  [default: RUN/videos/policy.mp4]")
def video(run: str, episodes: int | None, out: str | None) -> None:
    """Record a run's policy."""
    from hrl.run import api

    click.echo(api.record(run, out, episodes=episodes))


@cli.command("list")
@click.argument("kind", type=click.Choice(["modules", "presets", "envs"]), required=False)
@_json
def list_(kind: str | None, as_json: bool) -> None:
    """List modules with their settings, presets, or envs."""
    from hrl.cli import catalogue

    with _nothing_on_stdout():
        found = {k: catalogue.KINDS[k]() for k in ([kind] if kind else catalogue.KINDS)}
    if as_json:
        click.echo(json.dumps(found[kind] if kind else found))
    else:
        click.echo(catalogue.as_text(found, detailed=kind is not None))


@cli.command()
@_source
@_env
@_overrides
def show(source: str, env: str | None, overrides: tuple[str, ...]) -> None:
    """Print the resolved config and the module graph. Trains nothing."""
    from hrl.cli import text
    from hrl.run.resolve import resolve

    with _nothing_on_stdout():
        shown = text.config_and_graph(resolve(source, overrides, env=env))
    click.echo(shown)


@cli.command()
@_env
@_overrides
def doctor(env: str | None, overrides: tuple[str, ...]) -> None:
    """Check versions, rendering, W&B, and an env's goal contract."""
    from hrl.cli import checks

    problems = 0
    for level, message in checks.run(env, overrides):
        click.echo(f"{level:<8}{message}")
        problems += level == "problem"
    if problems:
        raise InputError(f"{problems} problem(s) to fix: see above.")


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
        log.error("error: %s", error)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Stopped as stop:
        log.info("%s, after a checkpoint. The same command resumes the run.", stop)
        sys.exit(128 + stop.signal)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(128 + signal.SIGINT)


@contextlib.contextmanager
def _nothing_on_stdout() -> Iterator[None]:
    """Send what envs and libraries print, from Python or from C, to standard error."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
