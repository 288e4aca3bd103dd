"""A window that slides over samples as they come. A bundle's stream reports just the same."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from signbit.compiler.codegen import llvm, targets
from signbit.compiler.kernels import decision
from signbit.errors import SignbitError, require
from signbit.graph import Graph, Input, Tensor, inputs
from signbit.graph.network import only
from signbit.graph.stream import Sliding
from signbit.streams.features import as_samples, features

_VALUES_AT_ONCE = 2**22  # in a batch of windows


@dataclass(frozen=True, eq=False)
class Report:
    """A class that a stream has found, or a window's scores if the model has no classes."""

    position: int  # the middle of the windows that showed it, in samples from the stream's start
    seconds: float | None  # the same, for sound
    index: int
    label: str
    scores: np.ndarray  # the mean over those windows


def sliding_of(port: Input) -> Sliding:
    if port.sliding is None:
        raise SignbitError(
            "the model has no sliding window. Train it on sound or series, or give it one with "
            "model.with_sliding(stride=...)."
        )
    return port.sliding


def lead_in(port: Input) -> int:
    """The steps in a new stream's window. Sound begins in silence; a series must fill it."""
    return port.tensor.shape[1] - sliding_of(port).stride if port.front_end else 0


def delay(port: Input) -> int:
    """How many samples a report's position lies behind the newest."""
    sliding = sliding_of(port)
    steps = port.tensor.shape[1] + max(0, sliding.smoothing - 1) * sliding.stride
    return (port.front_end.samples(steps) if port.front_end else steps) // 2


class Stream:
    """Made by `Model.stream`. How the samples are divided between calls makes no difference.

    >>> stream = model.stream()
    >>> for block in microphone:
    ...     for word in stream.push(block):
    ...         print(word.seconds, word.label)
    """

    def __init__(self, graph: Graph, score: Callable[[np.ndarray], np.ndarray]) -> None:
        self._port = port = only(graph.inputs)
        self._sliding, self._score, self._classes = sliding_of(port), score, graph.classes
        target, outputs = targets.host(), graph.output.size
        function = decision.decide(target, "decide", self._sliding, outputs, bool(port.front_end))
        self._decide = llvm.load([function], target).function(function.name)
        self._memory = np.zeros(decision.memory_words(self._sliding, outputs), np.uint32)
        front_end = port.front_end
        self._samples = np.zeros(front_end.frame - front_end.hop if front_end else 0, np.int16)
        self._steps = np.zeros((port.tensor.channels, lead_in(port)), inputs.dtype_of(port.tensor))
        self._next_end = port.tensor.shape[1] - lead_in(port)  # of a window, in steps taken

    def push(self, samples: ArrayLike) -> list[Report]:
        """Take sound as int16 (samples,), or a series as (steps, channels)."""
        self._steps = np.concatenate([self._steps, self._as_steps(samples)], axis=1)
        tensor, stride = self._port.tensor, self._sliding.stride
        most = max(1, _VALUES_AT_ONCE // tensor.size)
        reports: list[Report] = []
        while self._steps.shape[1] >= tensor.shape[1]:
            windows = sliding_window_view(self._steps, tensor.shape)[0, ::stride][:most]
            scores = self._score(np.ascontiguousarray(windows)).reshape(len(windows), -1)
            reports += filter(None, map(self._report, scores))
            self._steps = self._steps[:, len(windows) * stride :]
        return reports

    def through(self, blocks: Iterable[ArrayLike]) -> Iterator[Report]:
        """Push a whole recording. Silence follows sound, to bring a last word to the middle."""
        for block in blocks:
            yield from self.push(block)
        if self._port.front_end:
            yield from self.push(np.zeros(2 * delay(self._port), np.int16))

    def _as_steps(self, given: ArrayLike) -> np.ndarray:
        """New columns of the window. Samples that begin later frames are kept."""
        array, tensor = inputs.as_numbers(given), self._port.tensor
        if front_end := self._port.front_end:
            require(
                array.shape[1:] in ((), (1,)),
                f"sound must have one channel, as shape (samples,), not {array.shape}.",
            )
            samples = np.concatenate([self._samples, as_samples(array).ravel()])
            self._samples = samples[front_end.frames(len(samples)) * front_end.hop :]
            return features(front_end, samples[None])[0]
        rows = array[:, None] if array.ndim == tensor.channels == 1 else array
        inputs.check_shape(rows.shape, Tensor((tensor.channels,)))
        return inputs.converted(rows, tensor).T

    def _report(self, scores: np.ndarray) -> Report | None:
        front_end, end = self._port.front_end, self._next_end
        self._next_end += self._sliding.stride
        self._decide(scores.ctypes.data, self._memory.ctypes.data)
        index = int(self._memory[decision.REPORT]) - 1
        if index < 0:
            return None
        position = max(0, end * (front_end.hop if front_end else 1) - delay(self._port))
        label = self._classes[index] if self._classes else str(index)
        seconds = position / front_end.rate if front_end else None
        return Report(position, seconds, index, label, scores.copy())
