"""The ``downhill`` command."""

import os
import runpy
import sys
from pathlib import Path

import click

from . import __version__, use_theano_names


@click.group()
@click.version_option(__version__, prog_name="downhill")
def main() -> None:
    """Minimize symbolic losses."""


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def run(script: str, args: tuple[str, ...]) -> None:
    """Run an unmodified Theano SCRIPT, with `import theano` served by Aesara or PyTensor."""
    use_theano_names()
    os.environ.setdefault("KERAS_BACKEND", "theano")  # Its own default is TensorFlow.
    sys.argv = [script, *args]
    sys.path.insert(0, str(Path(script).resolve().parent))
    runpy.run_path(script, run_name="__main__")
