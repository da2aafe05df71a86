"""Lines of output on the console."""

import contextlib
import sys
from typing import Any

import click


def echo(text: str, newline: bool = True) -> None:
    """Print without ever failing: what the console cannot encode is spelled out, and a closed one is ignored."""
    with contextlib.suppress(OSError, ValueError):
        try:
            click.echo(text, nl=newline)
        except UnicodeEncodeError:
            encoding = getattr(sys.stdout, "encoding", None) or "ascii"
            click.echo(text.encode(encoding, "backslashreplace").decode(encoding), nl=newline)


def log(message: str, *args: Any) -> None:
    """Print ``message.format(*args)`` as a line of downhill's output."""
    echo(f"{click.style('downhill:', fg='cyan')} {message.format(*args) if args else message}")


def printable(name: str) -> str:
    """A user's name with control characters spelled out, so that it cannot steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in name)
