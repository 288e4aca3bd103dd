"""From int16 samples to the bytes that a network for sound takes."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from signbit.compiler.codegen import Builder, Target, llvm, targets
from signbit.compiler.codegen.ir import i16, u8
from signbit.compiler.kernels import log_mel
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.memory import Constants, aligned_bytes
from signbit.errors import require
from signbit.graph import inputs
from signbit.graph.stream import FrontEnd
from signbit.sizes import ceil_div

_FRAMES_AT_ONCE = 1024


def as_samples(x: ArrayLike) -> np.ndarray:
    """Sound as int16, refused if that would change it. Unsigned sound has an unknown middle."""
    array = inputs.as_numbers(x)
    with np.errstate(invalid="ignore"):
        samples = array.astype(np.int16, copy=False)
    require(
        array.dtype == np.int16 or (array.dtype.kind in "if" and (samples == array).all()),
        "this model takes sound as signed whole numbers from -32,768 to 32,767. "
        "If yours runs from -1 to 1, pass (x * 32767).round().",
    )
    return samples


def features(front_end: FrontEnd, samples: np.ndarray) -> np.ndarray:
    """The uint8 features (N, bands, frames) of int16 clips (N, samples)."""
    count = front_end.frames(samples.shape[1])
    result = np.empty((len(samples), front_end.bands, count), np.uint8)
    if result.size:
        frames = sliding_window_view(samples, front_end.frame, axis=1)[:, :: front_end.hop]
        step = max(1, _FRAMES_AT_ONCE // count)
        for start in range(0, len(samples), step):
            result[start : start + step] = of_frames(front_end, frames[start : start + step])
    return result


def of_frames(front_end: FrontEnd, frames: np.ndarray) -> np.ndarray:
    """The same for clips that are cut into frames already: (N, frames, samples)."""
    target, (clips, length, size) = targets.host(), frames.shape
    count, lanes = clips * length, target.lanes
    groups = ceil_div(count, lanes)
    padded = np.zeros((groups * lanes, size), np.int16)
    padded[:count].reshape(frames.shape)[...] = frames
    by_lane = np.ascontiguousarray(padded.reshape(groups, lanes, size).swapaxes(1, 2))
    bands = np.empty((groups, front_end.bands, lanes), np.uint8)
    workspace = aligned_bytes(4 * lanes * log_mel.workspace_words(front_end))
    run, constants = _compiled(front_end, target)
    run(*(array.ctypes.data for array in (by_lane, bands, workspace, constants)), groups)
    by_frame = bands.swapaxes(1, 2).reshape(-1, front_end.bands)[:count]
    return by_frame.reshape(clips, length, -1).swapaxes(1, 2)


@functools.lru_cache(maxsize=16)
def _compiled(front_end: FrontEnd, target: Target) -> tuple[Callable[..., None], np.ndarray]:
    """A function that takes groups of as many frames as a vector has lanes, and its tables."""
    k, constants, lanes = Builder(target, "bands", exported=True), Constants(target), target.lanes
    samples, bands, workspace, tables = map(k.buffer_parameter, (i16, u8, u8, u8))
    for group in k.range(k.parameter(k.index)):
        log_mel.log_mel(
            Context(k, constants, tables),
            front_end,
            samples.at(group * lanes * front_end.frame),
            bands.at(group * lanes * front_end.bands),
            workspace,
            lanes=lanes,
        )
    return llvm.load([k.function], target).function("bands"), constants.joined()
