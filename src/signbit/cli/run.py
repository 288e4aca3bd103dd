"""`signbit run`."""

from pathlib import Path
from typing import Annotated

import typer

from signbit.cli import display
from signbit.cli.options import Device, ModelPath, Threads
from signbit.errors import require


def run(
    model: ModelPath,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="An .npy file for each input, in order, or one .npz file that has them by name.",
        ),
    ],
    out: Annotated[Path, typer.Option(help="The .npz file that gets each output, by name.")],
    packed_bits: Annotated[
        bool, typer.Option("--packed-bits", help="Write each output that is a sign as packed bits.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Run any model on arrays, and save its outputs as they are."""
    from signbit import api
    from signbit.data import arrays

    require(out.suffix == ".npz", "--out must name an .npz file.")
    require(overwrite or not out.exists(), f"{out} exists. Choose another, or pass --overwrite.")
    loaded = api.load(model, threads, device)
    loaded = loaded.with_packed_bits() if packed_bits else loaded
    outputs = loaded.named_outputs(*arrays.read_inputs(files, list(loaded.inputs)))
    arrays.write_named(out, outputs)
    for name, array in outputs.items():
        display.say(f"{name} {array.dtype} {'x'.join(map(str, array.shape))}")
    display.say(f"wrote {out}")
