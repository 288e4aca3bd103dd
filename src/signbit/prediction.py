"""Running a model on users' files, prepared just as training prepared them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from signbit.api import Model
from signbit.columns import Column
from signbit.data import audio, recordings, series, sources
from signbit.data.dataset import Label, Samples, Wanted
from signbit.data.layout import as_pixels, fitted
from signbit.data.options import DEFAULTS, ReadOptions
from signbit.data.pixels import Decoder
from signbit.data.storage import chunks
from signbit.errors import SignbitError, require
from signbit.files import reading
from signbit.graph.network import only
from signbit.training.tasks import task_of

Pixels = tuple[float, float]  # the values that stand for black and white in a float32 input
_LONGEST_CLIP = 1.5  # times the model's own; a longer recording goes through a stream


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's answer for one sample of a file."""

    file: Path
    row: int | None  # a table's row as a spreadsheet numbers it, or an array's index
    label: str  # its class, "normal" or "anomaly", or the first value of a regression
    scores: np.ndarray
    seconds: float | None = None  # of a word in a long recording


def predict(
    model: Model,
    paths: Iterable[str | Path],
    pixels: Pixels | None = None,
    *,
    options: ReadOptions = DEFAULTS,
    on_note: Callable[[str], None] = lambda note: None,
) -> Iterator[Prediction | SignbitError]:
    """Answer for images, sounds, folders, tables and arrays. An unreadable file yields its error.

    `on_note` is told of the files in a folder that are left out, of odd cells in a table, and of
    a recording with no keyword.
    """
    task, wanted = task_of(model.graph), wanted_by(model, None, options)
    decoder = Decoder(wanted.options.bits)
    for path in paths:
        try:
            files, notes = sources.sample_files(Path(path), wanted)
        except SignbitError as error:
            yield error
            continue
        for note in notes:
            on_note(f"{path}: {note}")
        for file in files:
            try:
                if model.sample_rate:
                    yield from _words(model, model.sample_rate, file, on_note)
                    continue
                x, rows = sources.read_samples(file, wanted, decoder, on_note)
                with reading(file):
                    for row, scores in _scored(model, x, rows, pixels):
                        yield Prediction(file, row, str(task.answer(scores)[0]), scores)
            except SignbitError as error:
                yield error


def _words(
    model: Model, rate: int, file: Path, on_note: Callable[[str], None]
) -> Iterator[Prediction]:
    """The class of a clip, or each word of a longer recording, in bounded memory."""
    (length,) = model.input_shape
    blocks, start = recordings.blocks(file, rate), np.empty(0, np.int16)
    while len(start) <= _LONGEST_CLIP * length:
        if (block := next(blocks, None)) is None:
            (scores,) = model(audio.loudest_clip(start, length)[None])
            yield Prediction(file, None, str(task_of(model.graph).answer(scores)[0]), scores)
            return
        start = np.concatenate([start, block])
    word = None
    for word in model.stream().through(chain([start], blocks)):
        yield Prediction(file, None, word.label, word.scores, word.seconds)
    if word is None:
        on_note(f"{file}: no keyword")


def _scored(
    model: Model, x: np.ndarray, rows: Sequence[int | None], pixels: Pixels | None
) -> Iterable[tuple[int | None, np.ndarray]]:
    """Each sample's row and scores, or if `x` is a recording, those of what its takes show."""
    if (steps := _steps_of_recording(model, x)) is None:
        return zip(rows, chain.from_iterable(scores_of(model, x, pixels)), strict=True)
    numbers = [row for row in rows if row is not None]
    places = numbers if len(numbers) == len(steps) else range(len(steps))
    takes = series.takes(places)
    return chain.from_iterable(_in_take(model, steps[take], places[take]) for take in takes)


def _in_take(
    model: Model, steps: np.ndarray, rows: Sequence[int]
) -> Iterator[tuple[int, np.ndarray]]:
    """The first row and the scores of a short take, or the row and scores of each report."""
    length = model.input_shape[1]
    if len(steps) > _LONGEST_CLIP * length:
        for report in model.stream().through(chunks(steps)):
            yield rows[report.position], report.scores
    elif series.fills_window(len(steps), length):
        yield rows[0], model(series.windows(steps, length)).ravel()


def _steps_of_recording(model: Model, x: np.ndarray) -> np.ndarray | None:
    """`x` as (steps, channels), if it is one series that fills the model's window."""
    is_batch = x.ndim > 2 or x.shape[1:] == (model.graph.input.size,)
    if is_batch or not only(model.graph.inputs).sliding:
        return None
    (channels, length), table = model.input_shape, x.reshape(len(x), -1)
    ways = (y for y in (table, table.T) if y.shape[1] == channels)
    return next((y for y in ways if series.fills_window(len(y), length)), None)


def wanted_by(model: Model, label: Label, options: ReadOptions) -> Wanted:
    """What the readers must know of a model's input."""
    port, shape = only(model.graph.inputs), model.input_shape
    # Unless all its axes are equal, an array's shape shows where the channels are.
    layout = options.layout or (port.layout if len(set(shape)) == 1 else None)
    options = replace(options, layout=layout, bits=options.bits or port.bits)
    return Wanted(
        label,
        shape,
        port.table or tuple(map(Column, port.labels)),
        () if model.task == "anomaly" else model.classes,
        options=options,
        usual_decimal=port.decimal,
        usual_label=port.label,
        task=model.task,
        kind="audio" if model.sample_rate else "",
        rate=model.sample_rate or 0,
    )


def scores_of(
    model: Model,
    x: Samples,
    pixels: Pixels | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator[np.ndarray]:
    """The scores of `x`, a bounded batch at a time."""
    levels, done = _levels(model, x, pixels), 0
    # A boolean image is black and white to a model that takes bytes. Flags stay 0 and 1.
    is_image = model.input_dtype == np.uint8 and max(len(x.shape) - 1, len(model.input_shape)) > 1
    for chunk in chunks(x, 4 * model.graph.output.size):
        batch = fitted(as_pixels(chunk) if is_image else chunk, model.input_shape)
        yield model(batch if levels is None else levels[batch]).reshape(len(batch), -1)
        done += len(batch)
        progress(done, x.shape[0])


def _levels(model: Model, x: Samples, pixels: Pixels | None) -> np.ndarray | None:
    """What each of the 256 pixel values becomes, if they are to be scaled."""
    gives_float_pixels = x.dtype == np.uint8 and model.input_dtype == np.float32
    if pixels is None and gives_float_pixels:
        pixels = only(model.graph.inputs).pixels
    if pixels is None:
        require(
            not gives_float_pixels,
            "the data has 8-bit pixels, but the model takes floats and does not record their "
            "scale. Give the values of black and white: --pixels 0 1 for pixel / 255, "
            "--pixels -1 1, or --pixels 0 255 for no scaling.",
        )
        return None
    if pixels == (0, 255):
        return None
    require(gives_float_pixels, "--pixels is only for 8-bit data and a model that takes floats.")
    black, white = pixels
    require(math.isfinite(white - black) and black != white, "--pixels takes two distinct numbers.")
    return (black + np.arange(256) * (white - black) / 255).astype(np.float32)
