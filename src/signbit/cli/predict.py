"""`signbit predict`."""

import csv
import io
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from signbit.cli import display
from signbit.cli.options import (
    Bits,
    Decimal,
    Device,
    Ignore,
    Keep,
    Layout,
    ModelPath,
    Pixels,
    Threads,
)
from signbit.errors import SignbitError, require

if TYPE_CHECKING:
    from signbit.prediction import Prediction

_HEADERS = ("file", "row", "class", "score")
_PAGE_ROWS = 1000  # a table is held in memory until its columns have been measured


def predict(
    model: ModelPath,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            readable=False,  # an unreadable file is reported in its turn
            help="Images, folders of images, or .csv, .npy and .npz files.",
        ),
    ],
    decimal: Decimal = None,
    ignore: Ignore = None,
    keep: Keep = None,
    layout: Layout = None,
    bits: Bits = None,
    pixels: Pixels = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every score.")] = False,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Classify images, the rows of a table, or arrays."""
    from signbit import api, prediction
    from signbit.data import ReadOptions

    require(not (as_csv and as_json), "choose one of --csv and --json.")
    options = ReadOptions(decimal, ignore or (), keep or (), layout=layout, bits=bits)
    loaded = api.load(model, threads, device)
    results = prediction.predict(loaded, files, pixels, options=options, on_note=display.warn)
    failures = 0

    def readable() -> Iterator["Prediction"]:
        nonlocal failures
        for result in results:
            if isinstance(result, SignbitError):
                display.warn(f"error: {result}")
                failures += 1
            else:
                yield result

    (_print_json if as_json else _print_csv if as_csv else _print_table)(readable())
    if failures:
        raise typer.Exit(1)


def _cells(prediction: "Prediction") -> tuple[str, str, str, str]:
    row = "" if prediction.row is None else str(prediction.row)
    return str(prediction.file), row, prediction.label, f"{prediction.scores.max():.6g}"


def _print_table(predictions: Iterable["Prediction"]) -> None:
    rows = map(_cells, predictions)
    while page := list(islice(rows, _PAGE_ROWS)):
        if any(row for _, row, _, _ in page):
            display.table(_HEADERS, page, left=3)
        else:
            display.table(("file", "class", "score"), [(row[0], *row[2:]) for row in page], left=2)


def _print_csv(predictions: Iterable["Prediction"]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as tables are read, whatever the locale
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_HEADERS)
    for prediction in predictions:
        file, row, label, score = _cells(prediction)
        writer.writerow((_inert(file), row, _inert(label), score))


def _inert(name: str) -> str:
    """`name`, with an apostrophe wherever a spreadsheet could see the start of a formula."""
    text = display.printable(name)
    if re.fullmatch(r"-\d+", text):
        return text
    # Where semicolons separate cells, a spreadsheet starts a new one after each.
    return re.sub(r'(^|[;\n])(?=[\s"]*[-=+@])', r"\1'", text)


def _print_json(predictions: Iterable["Prediction"]) -> None:
    print("[", end="")
    for index, prediction in enumerate(predictions):
        entry = {
            "file": str(prediction.file),
            "row": prediction.row,
            "class": prediction.label,
            "scores": [
                each if math.isfinite(each) else None for each in prediction.scores.tolist()
            ],
        }
        print(",\n " * bool(index) + json.dumps(entry), end="")
    print("]")
