"""Showing what a model needs on a device, for `export` and `summary`."""

from typing import TYPE_CHECKING

from signbit.cli import display

if TYPE_CHECKING:
    from signbit.export import Footprint


def show_footprint(needs: "Footprint") -> None:
    headers = ["layer", "kernel", "constants", "workspace in use"]
    rows = [[x.name, x.kernel, f"{x.constants:,}", f"{x.workspace:,}"] for x in needs.layers]
    if needs.instructions:
        headers.append("instructions")
        rows = [[*row, f"{x.instructions:,}"] for row, x in zip(rows, needs.layers, strict=True)]
    display.table(headers, rows, left=2)
    display.say(f"\nflash  {needs.describe_flash()}\nRAM    {needs.describe_ram()}")
    if needs.instructions:
        display.say(
            f"about {needs.instructions:,} instructions a sample, predicted and not counted"
        )
