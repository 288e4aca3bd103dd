"""A network's inputs and outputs, with what their numbers mean."""

import math
from dataclasses import KW_ONLY, dataclass

from signbit.errors import require
from signbit.graph.grid import BYTE
from signbit.graph.tensor import Tensor

# The names of a network's only input and only output.
INPUT, SCORES = "input", "scores"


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

    `is_rescaled` says that the model scales bytes to the floats that its source took. The other
    fields are the `ReadOptions` by which its training data was read.
    """

    tensor: Tensor
    pixels: tuple[float, float] | None = None
    decimal: str | None = None
    layout: str | None = None
    bits: int | None = None
    is_rescaled: bool = False

    def __post_init__(self) -> None:
        require(self.tensor.grid in (BYTE, None), "an input must be uint8 or float32")
        self.check_labels(self.tensor, "column")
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
    """The result of the node named `node`."""

    node: str
