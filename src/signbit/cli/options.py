"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, .onnx or .tflite.")]
Device = Annotated[str, typer.Option(help="cpu or cuda.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads. Default: every core.")]
FloatAbi = Annotated[
    str | None,
    typer.Option(
        help="hard, softfp or soft, as the rest of the program is compiled. "
        "Default: the chip's usual one."
    ),
]
Pixels = Annotated[
    tuple[float, float] | None,
    typer.Option(
        metavar="BLACK WHITE",
        help="Scale 8-bit pixels for a model that takes floats: 0 1 gives pixel / 255.",
    ),
]

Label = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="The column or array of labels. Regression may repeat it."),
]

# The fields of `signbit.data.ReadOptions`.
Decimal = Annotated[str | None, typer.Option(metavar="point|comma", help="A table's decimal mark.")]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out. May be repeated.")
]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Use a column that looks like an identifier or free text."),
]
Case = Annotated[
    str | None, typer.Option(metavar="keep|ignore", help="Whether letter case tells labels apart.")
]
Layout = Annotated[
    str | None, typer.Option(metavar="AXES", help="An array's axes: NHW, NCHW, NHWC, NCL or NLC.")
]
Bits = Annotated[int | None, typer.Option(help="How many bits of a 16-bit image are in use.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet to read.")]
Normal = Annotated[
    list[str] | None,
    typer.Option(metavar="CLASS", help="A class that is no anomaly. May be repeated."),
]
