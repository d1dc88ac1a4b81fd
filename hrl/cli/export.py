"""The command that writes a policy as ONNX."""

import click

from hrl.cli import options


@click.command()
@options.run
@click.option("--out", required=True, metavar="FILE", help="An .onnx file.")
@click.option("--skill-input", is_flag=True, help="Take the top level's skill as an input.")
def export(run: str, out: str, skill_input: bool) -> None:
    """Write a run's policy as an ONNX file, which runs without hrl or PyTorch."""
    from hrl.tools.export.api import export

    click.echo(export(run, out, skill_input=skill_input))
