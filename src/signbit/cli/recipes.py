"""`signbit recipes`."""

from typing import Annotated

import typer

from signbit.cli import display
from signbit.training import recipes as known


def recipes(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The recipe to print.")] = None,
) -> None:
    """List the built-in recipes, or print one to copy and change."""
    if name is None:
        rows = [(name, known.Recipe.load(name).description) for name in known.names()]
        display.table(["recipe", "what it trains"], rows, left=2)
    else:
        display.say("\n".join(known.text_of(name).splitlines()))
