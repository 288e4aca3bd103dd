"""`signbit predict`."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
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
    Sheet,
    Threads,
)
from signbit.errors import SignbitError, require

if TYPE_CHECKING:
    from signbit.prediction import Prediction
    from signbit.training.tasks import Task

_PAGE_ROWS = 1000  # a table is held in memory until its columns have been measured


def predict(
    model: ModelPath,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            readable=False,  # an unreadable file is reported in its turn
            help="Images or sounds, folders of them, tables, or .npy and .npz files.",
        ),
    ],
    decimal: Decimal = None,
    ignore: Ignore = None,
    keep: Keep = None,
    layout: Layout = None,
    bits: Bits = None,
    sheet: Sheet = None,
    pixels: Pixels = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every score.")] = False,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Give a model's answers for images, sounds, the rows of a table, or arrays."""
    from signbit import api, prediction
    from signbit.data import ReadOptions
    from signbit.training.tasks import task_of

    require(not (as_csv and as_json), "choose one of --csv and --json.")
    options = ReadOptions(decimal, ignore or (), keep or (), layout=layout, bits=bits, sheet=sheet)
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

    show = _print_json if as_json else _print_csv if as_csv else _print_table
    show(task_of(loaded.graph), "seconds" if loaded.sample_rate else "row", readable())
    if failures:
        raise typer.Exit(1)


def _cells(task: "Task", prediction: "Prediction", text: Callable[[str], str] = str) -> list[str]:
    """The file, the place in it and the answer, with each name passed through `text`."""
    row = "" if prediction.row is None else str(prediction.row)
    row = row if prediction.seconds is None else f"{prediction.seconds:.2f}"
    parts = task.answer(prediction.scores)
    answer = (text(part) if isinstance(part, str) else f"{part:.7g}" for part in parts)
    return [text(str(prediction.file)), row, *answer]


def _print_table(task: "Task", place: str, predictions: Iterable["Prediction"]) -> None:
    rows, names = map(partial(_cells, task), predictions), task.headers.count("class")
    while page := list(islice(rows, _PAGE_ROWS)):
        if any(row for _, row, *_ in page):
            display.table(("file", place, *task.headers), page, left=2 + names)
        else:
            cells = [(file, *answer) for file, _, *answer in page]
            display.table(("file", *task.headers), cells, left=1 + names)


def _print_csv(task: "Task", place: str, predictions: Iterable["Prediction"]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as tables are read, whatever the locale
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["file", place, *map(_inert, task.headers)])
    writer.writerows(_cells(task, prediction, _inert) for prediction in predictions)


def _inert(name: str) -> str:
    """`name`, with an apostrophe wherever a spreadsheet could see the start of a formula."""
    text = display.printable(name)
    if re.fullmatch(r"-\d+", text):
        return text
    # Where semicolons separate cells, a spreadsheet starts a new one after each.
    return re.sub(r'(^|[;\n])(?=[\s"]*[-=+@])', r"\1'", text)


def _print_json(task: "Task", place: str, predictions: Iterable["Prediction"]) -> None:
    from signbit.training.tasks.figures import finite

    print("[", end="")
    for index, prediction in enumerate(predictions):
        entry = {
            "file": str(prediction.file),
            place: getattr(prediction, place),
            **task.answer_as_json(prediction.scores),
            "scores": list(map(finite, prediction.scores.tolist())),
        }
        print(",\n " if index else "", json.dumps(entry), sep="", end="")
    print("]")
