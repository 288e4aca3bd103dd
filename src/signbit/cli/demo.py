"""`signbit demo`."""

from pathlib import Path
from typing import Annotated

import typer

from signbit.cli import display
from signbit.cli.train import describe_epoch
from signbit.errors import needs_extra, require


def demo(
    out: Annotated[Path | None, typer.Option(help="A new file to keep the model in.")] = None,
) -> None:
    """Train, freeze, check and time a small network on a built-in sample of MNIST."""
    require(out is None or not out.exists(), f"{out} exists already. Choose another --out.")
    display.say("Training a binary network on 10,000 digits of MNIST (LeCun, Cortes and Burges).")
    with needs_extra("train", "the demo"):
        from signbit.demo import RECIPE, run_demo

    with display.progress("training") as advance:
        outcome = run_demo(advance, lambda epoch: display.say(describe_epoch(epoch, RECIPE.epochs)))

    display.say(
        f"\nThe frozen and the trained network agree on all {outcome.test_images:,} test images."
    )
    display.say(f"accuracy   {outcome.accuracy:.2%}")
    display.say(
        f"file size  {outcome.file_bytes / 1000:.0f} kB, "
        f"against {outcome.float_bytes / 1000:,.0f} kB in float32"
    )
    for batch, (ours, floats) in outcome.seconds.items():
        display.say(
            f"speed-up   {floats / ours:.1f}x over float32 PyTorch at batch {batch} "
            f"({ours * 1e3:.3f} ms against {floats * 1e3:.3f} ms; threads: 1)"
        )
    if out is not None:
        outcome.model.save(out)
        display.say(f"saved {out}")
