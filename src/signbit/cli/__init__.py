"""The `signbit` command: arguments and display, no logic.

Each command is a function in a module of its own. Those modules import heavy packages inside the
function, so that `signbit --help` stays quick and works without torch.
"""

import errno
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from signbit.cli import bench, demo, display, eval, export, predict, recipes, run, summary, train
from signbit.errors import SignbitError, needs_memory

app = typer.Typer(
    name="signbit",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        display.say(f"signbit {metadata.version('signbit')}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train binary neural networks and run them as bit operations."""


# In the order that --help lists them.
app.command("demo")(demo.demo)
app.command("recipes")(recipes.recipes)
app.command("train")(train.train)
app.command("eval")(eval.evaluate)
app.command("predict")(predict.predict)
app.command("run")(run.run)
app.command("summary")(summary.summary)
app.command("export")(export.export)
app.command("bench")(bench.bench)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line and exit. A refusal is a short message and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name may be any text
    warnings.formatwarning = lambda message, *_, **__: f"warning: {display.printable(message)}\n"
    try:
        with needs_memory("Close other programs, or use a smaller model or file."), _output():
            app(arguments, prog_name="signbit")
    except SignbitError as error:
        display.warn(f"error: {error}")
        sys.exit(1)


@contextmanager
def _output() -> Iterator[None]:
    """Flush standard output after the block, while a full disk can still be reported."""
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE):
            raise
        # Python would try the unwritten text again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:  # a reader such as `head` has had enough
            sys.exit(1)
        name = error.filename or "the output"
        raise SignbitError(f"cannot write {name}: {error.strerror}.") from error
