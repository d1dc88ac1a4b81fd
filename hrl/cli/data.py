"""The commands for datasets."""

import json
from typing import Any

import click

from hrl.cli import options

_format = click.option(
    "--format",
    type=click.Choice(["hrl", "d4rl", "ogbench", "arrays", "minari"]),
    help="[default: hrl for .h5, ogbench or else arrays for .npz, minari for a folder]",
)


def _count(text: str) -> int:
    """A number of steps, such as 200000 or 2e5."""
    from hrl.core.config import two_readings
    from hrl.core.yaml_io import GROUPED

    if GROUPED.fullmatch(text):
        raise click.BadParameter(two_readings(float(text)))
    return int(click.FloatRange(1, 1e12)(text))


@click.group()
def data() -> None:
    """Record, make, describe and convert datasets."""


@data.command()
@click.argument("policy")
@options.env
@click.option("--out", required=True, metavar="PATH", help="A new .h5 or .npz file, or folder.")
@click.option(
    "--episodes", type=click.IntRange(min=1), help="The number of episodes.  [default: 100]"
)
@click.option("--steps", type=_count, metavar="N", help="Stop after this many steps in all.")
@click.option("--noise", type=float, default=0.0, help="Gaussian noise on actions in [-1, 1].")
@click.option("--epsilon", type=float, default=0.0, help="The probability of a random action.")
@click.option("--seed", type=int, default=0, help="Seeds the episodes and the noise.")
@_format
@options.overrides
def collect(policy: str, **settings: Any) -> None:
    """Record a dataset from a policy.

    POLICY is a run folder, random, file.py:function, or a script: shortest-path and navigate for
    point mazes, pick-and-place for Fetch, and tinker for hrl/Workbench-v0.
    """
    from hrl.tools.datasets.collect import collect

    with options.nothing_on_stdout():
        path = collect(policy, **settings)
    click.echo(path)


@data.command()
@click.argument("name")
@click.option("--episodes", type=click.IntRange(1, 10**6), help="[default: the recipe's]")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Seeds the episodes.")
@click.option("--out", metavar="FILE", help="A new .npz file.  [default: where train finds it]")
@click.option("--workers", type=click.IntRange(1, 1024), help="[default: one for each core]")
def make(name: str, **settings: Any) -> None:
    """Make one of OGBench's point-maze, cube, scene or puzzle datasets, by its recipe.

    NAME is a dataset such as pointmaze-large-stitch-v0 or cube-single-play-v0. Runs that use the
    result note that it is not the published file.
    """
    from hrl.tools.datasets.make import make

    with options.nothing_on_stdout():
        path = make(name, **settings)
    click.echo(path)


@data.command()
@click.argument("dataset")
@options.env
@options.as_json
@options.overrides
def info(dataset: str, env: str | None, as_json: bool, overrides: tuple[str, ...]) -> None:
    """Check and describe a dataset, or a run's replay. With --env, check that it fits."""
    from hrl.cli import text
    from hrl.config.resolve import read_overrides
    from hrl.config.run import DataConfig
    from hrl.core.config import parse
    from hrl.tools.datasets.files import summary

    with options.nothing_on_stdout():
        changes = dict(read_overrides(overrides))
        transform = changes.pop("data.transform", None)
        size = parse(DataConfig, {"image_size": changes.pop("data.image_size", None)}).image_size
        found = summary(dataset, _factory(env, changes), transform and str(transform), size)
    click.echo(json.dumps(found) if as_json else text.dataset(found))


@data.command()
@click.argument("paths", nargs=-1, required=True, metavar="SOURCE... OUT")
@_format
@options.env
def convert(paths: tuple[str, ...], format: str | None, env: str | None) -> None:
    """Join datasets or runs' replays into a new dataset. With --env, check that it fits."""
    from hrl.tools.datasets.files import convert

    if len(paths) < 2:
        raise click.UsageError("name a dataset, and then the path to write.")
    with options.nothing_on_stdout():
        path = convert(paths[:-1], paths[-1], format, _factory(env, {}))
    click.echo(path)


def _factory(env: str | None, changes: dict[str, Any]) -> Any:
    from hrl.tools.datasets.collect import settings_of
    from hrl.training.env_factory import EnvFactory

    changes = changes | ({} if env is None else {"env": env})
    return EnvFactory.for_training(settings_of(changes)) if changes else None
