"""What the commands share to show things. Text is printed as it is, never read as markup."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

console = Console(markup=False, emoji=False, highlight=False)
errors = Console(markup=False, emoji=False, highlight=False, stderr=True)

# Control characters but the newline, overrides of the text's direction, and undecodable bytes.
_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """`text` with control characters spelt out, so that a name cannot steer the terminal."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(text: object = "") -> None:
    """Print a line of results."""
    console.print(printable(text), soft_wrap=True)


def warn(text: object) -> None:
    """Print a line to standard error."""
    errors.print(printable(text), soft_wrap=True)


def table(headers: Sequence[object], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print a table whose first `left` columns hold names and whose others hold figures."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        grid.add_column(
            Text(printable(header)), justify="left" if index < left else "right", overflow="fold"
        )
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    # A file or a pipe has no width to keep to.
    (console if console.is_terminal else Console(width=100_000)).print(grid)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar while the block runs, if output is a terminal.

    >>> with progress("scoring") as advance:
    ...     advance(done, total)
    """
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
    with bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
