"""A network's inputs and outputs, with what their numbers mean."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from signbit.columns import Column, input_names
from signbit.errors import require
from signbit.graph.grid import BYTE
from signbit.graph.inputs import DTYPES
from signbit.graph.limits import require_within
from signbit.graph.stream import FrontEnd, Sliding
from signbit.graph.tensor import Tensor

# The names of a network's only input and only output.
INPUT, SCORES = "input", "scores"

TASKS = ("classification", "regression", "anomaly")
THRESHOLD = 1.0  # an anomaly detector scales its score so that this is where anomalies begin

Path = tuple[int | str, ...]  # places in tuples, and keys of dicts
_DEEPEST_PATH = 8


@dataclass(frozen=True)
class Port:
    """`labels` names the channels, such as a table's columns or the classes, or each element."""

    name: str
    _: KW_ONLY
    labels: tuple[str, ...] = ()

    def check_labels(self, tensor: Tensor, meaning: str) -> None:
        """Refuse labels that do not suit the port's tensor."""
        count, distinct = len(self.labels), len(set(self.labels))
        require(
            count in (0, tensor.channels, tensor.size) and distinct == count,
            f"expected {tensor.channels} distinct {meaning} names, but got {distinct}",
        )


@dataclass(frozen=True)
class Input(Port):
    """Nodes read it by its name. `pixels` is what black and white become, if it takes floats.

    `is_rescaled` says that the model scales bytes to the floats that its source took. `table` says
    how a table's row gives its features, and `label` is the column that held the classes. The other
    fields are the `ReadOptions` by which its training data was read.
    """

    tensor: Tensor
    pixels: tuple[float, float] | None = None
    decimal: str | None = None
    layout: str | None = None
    bits: int | None = None
    is_rescaled: bool = False
    front_end: FrontEnd | None = None  # which makes the tensor from sound
    sliding: Sliding | None = None  # how a stream moves along its last axis
    table: tuple[Column, ...] = ()
    label: str | None = None

    def __post_init__(self) -> None:
        require(self.tensor.grid in DTYPES, "an input must be uint8, int16 or float32")
        self.check_labels(self.tensor, "column")
        require(
            not self.table or input_names(self.table) == self.labels,
            "its table's columns do not give its features",
        )
        if self.front_end:
            require(
                self.sliding and self.tensor.grid == BYTE,
                "sound needs a sliding window of bytes",
            )
            require(self.tensor.channels == self.front_end.bands, "sound needs a channel a band")
        if self.sliding:
            shape = self.tensor.shape
            require(
                len(shape) == 2 and self.sliding.stride <= shape[1],
                f"a window slides over (channels, steps) by its length at most, but the input is "
                f"{shape} and the stride {self.sliding.stride}",
            )
        if self.pixels:
            black, white = self.pixels
            require(
                not self.tensor.is_whole, "pixels are scaled only for a model that takes floats"
            )
            require(
                math.isfinite(white - black) and black != white,
                "black and white must be two distinct numbers",
            )


@dataclass(frozen=True)
class Output(Port):
    """The result of the node named `node`, as float32 unless it `is_bytes`.

    `path` is its place in the tuples and dicts that the network returns. `task` says what its
    values mean. An anomaly detector has the share of `false_alarms` that its threshold was set for,
    and the classes of its training data that were `normal`.
    """

    node: str
    path: Path = ()
    is_bytes: bool = False
    task: str = TASKS[0]
    false_alarms: float | None = None
    normal: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(self.task in TASKS, f"its task, {self.task!r:.60}, is unknown. Upgrade signbit")
        require(0 <= (self.false_alarms or 0) <= 1, "its false alarms are not a share")


def paths(outputs: Sequence[Output]) -> list[Path]:
    """Each output's place. Several outputs that name none form a tuple."""
    if len(outputs) == 1 or any(port.path for port in outputs):
        return [port.path for port in outputs]
    return [(number,) for number in range(len(outputs))]


def nested(outputs: Sequence[Output], values: Sequence[Any]) -> Any:
    """A value for each output, in the form in which the network returns them."""
    return _nested(list(zip(paths(outputs), values, strict=True)))


def _nested(entries: list[tuple[Path, Any]]) -> Any:
    if len(entries) == 1 and not entries[0][0]:
        return entries[0][1]
    groups: dict[int | str, list[tuple[Path, Any]]] = {}
    for path, value in entries:
        require(path, "two of its outputs have the same place")
        require_within(len(path), _DEEPEST_PATH, "levels", "the nesting of its outputs")
        groups.setdefault(path[0], []).append((path[1:], value))
    parts = {key: _nested(group) for key, group in groups.items()}
    if all(isinstance(key, str) for key in parts):
        return parts
    require(list(parts) == list(range(len(parts))), "its outputs' places form no tuple or dict")
    return tuple(parts.values())
