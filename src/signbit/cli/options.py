"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file or an .onnx file.")]
Device = Annotated[str, typer.Option(help="cpu or cuda.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads. Default: every core.")]
Pixels = Annotated[
    tuple[float, float] | None,
    typer.Option(
        metavar="BLACK WHITE",
        help="Scale 8-bit pixels for a model that takes floats: 0 1 gives pixel / 255.",
    ),
]
