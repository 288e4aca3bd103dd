"""`signbit export`."""

from pathlib import Path
from typing import Annotated

import typer

from signbit.cli import display
from signbit.cli.footprint import show_footprint
from signbit.cli.options import FloatAbi, ModelPath, Pixels
from signbit.errors import SignbitError, require


def export(
    model: ModelPath,
    target: Annotated[
        str,
        typer.Option(
            help="A chip, such as rp2040, nrf52840, stm32f4 or esp32-c3. Or a device: c, "
            "cortex-m0, cortex-m3, cortex-m4, cortex-m7, cortex-m33, cortex-m55, riscv32, aarch64, "
            "aarch64-dotprod, armv7, x86-64 or wasm. Or a format: onnx, qonnx or safetensors."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    name: Annotated[str, typer.Option(help="What files, functions and macros start with.")] = "net",
    library: Annotated[
        bool,
        typer.Option(
            "--library", help="Write a folder for Arduino, PlatformIO, CMake, ESP-IDF and Zephyr."
        ),
    ] = False,
    updatable: Annotated[
        bool,
        typer.Option(
            "--updatable", help="Let the firmware take new weights as a file, and write that file."
        ),
    ] = False,
    float_abi: FloatAbi = None,
    flash: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Refuse to need more flash, such as 256K.")
    ] = None,
    ram: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Refuse to need more RAM, such as 24K.")
    ] = None,
    pixels: Pixels = None,
    mean: Annotated[
        str | None,
        typer.Option(metavar="M,M,M", help="What is taken from the scaled pixels of each channel."),
    ] = None,
    std: Annotated[
        str | None, typer.Option(metavar="S,S,S", help="What they are then divided by.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace your own or edited files too.")
    ] = False,
) -> None:
    """Write a model as a bundle for a device, or in another format."""
    from signbit import api
    from signbit.export import FORMATS, write

    loaded = api.load(model)
    if pixels:
        loaded = loaded.with_pixels(*pixels, _numbers("--mean", mean, 0), _numbers("--std", std, 1))
    else:
        require(
            mean is None and std is None, "--mean and --std need --pixels, such as --pixels 0 1."
        )
    if target in FORMATS:
        path = out / (name + FORMATS[target])
        require(
            not (path.exists() and path.samefile(model)),
            f"this would replace {model} itself. Choose another --name or --out.",
        )
    bundle = write(
        loaded,
        target,
        out,
        name,
        library=library,
        updatable=updatable,
        float_abi=float_abi,
        flash=flash,
        ram=ram,
        overwrite=overwrite,
    )
    if needs := bundle.footprint:
        show_footprint(needs)
        display.say()
    for path in bundle.files:
        display.say(f"wrote {path}")
    if bundle.signature:
        display.say(f"\nIts weights fit firmware whose signature is {bundle.signature}.")


def _numbers(option: str, text: str | None, default: float) -> list[float]:
    try:
        return [default] if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise SignbitError(f"{option} takes numbers with commas between, not {text!r}.") from None
