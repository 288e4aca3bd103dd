"""One ONNX node with the values of its inputs, behind accessors that check what they return."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import AttributeProto, helper

from signbit.errors import SignbitError, require
from signbit.graph import Window
from signbit.importers.builder import Activation
from signbit.importers.builder.formulas import Formula
from signbit.importers.onnx.storage import Storage

T = TypeVar("T", int, float, str)
# What NumPy raises on operands that do not fit one another.
_MISFITS = (ValueError, TypeError, IndexError, OverflowError)
_ATTRIBUTE_TYPES = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
}


@dataclass(frozen=True)
class Bordered:
    """An activation padded with minus infinity, which only a max pool can take."""

    inner: Activation
    border: Window


@dataclass(frozen=True)
class Patches:
    """What a window sees of a channels-first activation, which only a matrix product can take."""

    inner: Activation
    window: Window
    pad_value: int


@dataclass(frozen=True)
class Ranking:
    """The best classes by `scores`. It can only be the model's output."""

    scores: Activation


Value = np.ndarray | Activation | Formula | Bordered | Patches | Ranking
Result = Value | tuple[Activation, ...]  # of a node, where a Split has several


@dataclass(frozen=True)
class NodeCall:
    """A node about to be folded or converted. An input that was left out is None."""

    node: onnx.NodeProto
    inputs: list[Value | None]
    opset: int
    batch: int  # the size that the file's shapes assume
    storage: Storage
    read: set[str | int] = field(default_factory=set)  # the attributes and inputs asked for

    def has(self, index: int) -> bool:
        """Whether an optional input is given."""
        self.read.add(index)
        return index < len(self.inputs) and self.inputs[index] is not None

    def activation(self, index: int = 0) -> Activation:
        """An input that depends on the network's."""
        value = self.inputs[index] if self.has(index) else None
        if not isinstance(value, Activation):
            raise SignbitError(f"its input {index} must be an activation")
        return value

    def constant(self, index: int = 0) -> np.ndarray:
        """An input that is stored in the file, or folded from such."""
        value = self.inputs[index] if self.has(index) else None
        if not isinstance(value, np.ndarray):
            raise SignbitError(f"its input {index} must be a constant")
        return value

    def floats(self, index: int) -> np.ndarray:
        """A constant that meets an activation, and so must be float32."""
        value = self.constant(index)
        require(value.dtype == np.float32, f"its input {index} must be float32, not {value.dtype}")
        return value

    def scalar(self, index: int, name: str, default: float) -> float:
        """A number that is an input in later opsets, and an attribute in earlier ones."""
        if not self.has(index):
            return self.attribute(name, float(default))
        require(self.constant(index).size == 1, f"its {name} must be a single number")
        return float(self.constant(index).item())

    def integers(self, name: str, index: int | None = None) -> tuple[int, ...]:
        """A list that is an attribute, or the input at `index`. It is empty if left out."""
        if index is not None and self.has(index):
            values = self.constant(index)
            require(values.dtype.kind == "i", f"its {name} must be integers")
        else:
            values = np.array(self.find(name, AttributeProto.INTS) or [], np.int64)
        require(values.size <= 64, f"its {name} has {values.size:,} entries")
        return tuple(values.ravel().tolist())

    def attribute(self, name: str, default: T) -> T:
        """An attribute that has the type of its default."""
        value = self.find(name, _ATTRIBUTE_TYPES[type(default)])
        if isinstance(value, bytes):
            value = value.decode()
        return default if value is None else type(default)(value)

    def find(self, name: str, kind: int) -> Any:
        """The attribute's value, or None."""
        self.read.add(name)
        for attribute in self.node.attribute:
            if attribute.name == name:
                require(attribute.type == kind, f"its attribute {name!r} has the wrong type")
                return helper.get_attribute_value(attribute)
        return None


def name_of(node: onnx.NodeProto) -> str:
    return str(node.name or node.output[0])


class _Named(SignbitError):
    """A refusal that names its node. A pending node's comes while a later one is converted."""


@contextmanager
def naming(node: onnx.NodeProto) -> Iterator[None]:
    """Refuse what goes wrong in the block by the node's name."""
    try:
        yield
    except _Named:
        raise
    except (SignbitError, *_MISFITS) as error:
        op_type = repr(node.op_type).strip("'")
        raise _Named(f"node {name_of(node)!r} ({op_type}): {error}") from None
