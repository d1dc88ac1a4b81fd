"""The arguments and options that several commands share."""

import ast
import contextlib
import json
import sys
from collections.abc import Iterator

import click

from hrl.core import machine

source = click.argument("source")
run = click.argument("run")
overrides = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
env = click.option(
    "--env", metavar="ID", help="A Gymnasium id, my_module:MyEnv-v0, or file.py:function."
)
episodes = click.option("--episodes", type=click.IntRange(min=1), help="The number of episodes.")
pool_code = click.option(
    "--pool-code",
    is_flag=True,
    help="Pool a variant's runs, even if your code was edited between them.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
steps = click.option("--steps", metavar="N", help="Env steps to train for, such as 200000 or 2e5.")
wandb = click.option(
    "--wandb",
    type=click.Choice(["auto", "online", "offline", "off"]),
    help="How to log to W&B. auto, the default, is online if you are logged in.",
)


def with_budget(budget: str | None, given: tuple[str, ...]) -> list[str]:
    return [*([] if budget is None else [f"steps={budget}"]), *given]


class TakesSweptKeys(click.Command):
    """A command that also reads `--KEY=VALUE` as an override, as a W&B sweep passes it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {name for parameter in self.params for name in parameter.opts}
        read = [x for text in args for x in _as_overrides(text, own)]
        return super().parse_args(ctx, read)


def _as_overrides(text: str, own: set[str]) -> list[str]:
    key, equals, value = text.partition("=")
    if not equals or not key.startswith("--"):
        return [text]
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        # W&B writes lists and mappings as Python prints them, with None and True.
        if value.startswith("{" if key in own else ("{", "[")):
            from hrl.run.trackers.wandb_client import dotted

            return [
                f"{k}={json.dumps(x, ensure_ascii=False)}"
                for k, x in dotted(key[2:], ast.literal_eval(value))
            ]
    return [text if key in own else f"{key[2:]}={'null' if value == 'None' else value}"]


@contextlib.contextmanager
def nothing_on_stdout() -> Iterator[None]:
    """Redirect what envs and libraries print, from Python or from C, to standard error."""
    with machine.stdout_to(2), contextlib.redirect_stdout(sys.stderr):
        yield
