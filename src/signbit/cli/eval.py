"""`signbit eval`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from signbit.cli import display
from signbit.cli.options import (
    Bits,
    Case,
    Decimal,
    Device,
    Ignore,
    Keep,
    Label,
    Layout,
    ModelPath,
    Normal,
    Pixels,
    Sheet,
    Threads,
)
from signbit.errors import require

if TYPE_CHECKING:
    from signbit.evaluation import Evaluation, Measures

_MATRIX_CLASSES = 20  # more do not fit a screen
_SPLITS = {"test": "test ", "validation": "validation ", "train": "training ", "all": ""}


def evaluate(
    model: ModelPath,
    data: Annotated[
        Path,
        typer.Option(
            help="A folder of images or official files, a table, an .npz or .npy file, "
            "or one of mnist, fashion-mnist, cifar10 and svhn."
        ),
    ],
    label: Label = None,
    decimal: Decimal = None,
    ignore: Ignore = None,
    keep: Keep = None,
    case: Case = None,
    layout: Layout = None,
    bits: Bits = None,
    sheet: Sheet = None,
    normal: Normal = None,
    pixels: Pixels = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Draw the answers against the truth.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Measure a model on labelled data."""
    from signbit import api, evaluation
    from signbit.data import ReadOptions
    from signbit.training.tasks import save_plot

    require(not plot or plot.suffix.lower() == ".png", "--plot takes a file that ends in .png.")
    options = ReadOptions(
        decimal, ignore or (), keep or (), case, layout, bits, sheet, normal or ()
    )
    loaded = api.load(model, threads, device)
    with display.progress("evaluating") as advance:
        result = evaluation.evaluate(loaded, data, label, pixels, advance, options=options)
    for note in result.notes:
        display.warn(note)
    if plot:
        save_plot(result, plot)
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        _show(result)


def _show(result: "Measures") -> None:
    from signbit.evaluation import Evaluation

    header, *rows = result.table()
    display.table(header, rows)
    samples = f"{result.samples:,} {_SPLITS[result.split]}samples"
    if isinstance(result, Evaluation):
        _show_confusion(result)
        samples = f"{result.correct:,} of {samples}"
    headline, *others = result.figures()
    display.say("\n".join(["", *others, f"{headline}: {samples}"]))


def _show_confusion(result: "Evaluation") -> None:
    if len(result.classes) <= _MATRIX_CLASSES:
        display.say("\nConfusion matrix: a row for each true class, a column for each prediction.")
        # Long names would not fit above the columns, so those get the rows' numbers.
        is_short = max(map(len, result.classes)) <= 4
        heads = result.classes if is_short else range(len(result.classes))
        matrix = [
            (name if is_short else f"{head} {name}", *counts)
            for head, name, counts in zip(heads, result.classes, result.confusion, strict=True)
        ]
        display.table(["", *heads], matrix)
    elif mistakes := result.commonest_mistakes(_MATRIX_CLASSES):
        display.say("\nCommonest mistakes; --json has the whole confusion matrix.")
        display.table(["class", "predicted", "samples"], mistakes, left=2)
