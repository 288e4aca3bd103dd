"""One operator with the values of its inputs, and what several operators have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tflite import ActivationFunctionType, Padding

from signbit.errors import SignbitError, require
from signbit.graph import Window
from signbit.importers import builder
from signbit.importers.builder import Activation
from signbit.importers.tflite.flatbuffer import Operator, Slot
from signbit.sizes import ceil_div

Value = Activation | np.ndarray
WORD_BITS = 32  # Larq Compute Engine packs the last axis of its bits into int32
_FUSED_CLAMPS = {
    ActivationFunctionType.RELU: (0, np.inf),
    ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
    ActivationFunctionType.RELU6: (0, 6),
}


@dataclass(frozen=True)
class OperatorCall:
    operator: Operator
    values: Mapping[Slot, Value]
    batch: int  # the length that the file's shapes give it

    def has(self, index: int) -> bool:
        """Whether an optional input is given."""
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def value(self, index: int) -> Value:
        slot = self.operator.inputs[index] if self.has(index) else None
        if slot is None:
            raise SignbitError(f"its input {index} is missing")
        return self.values[slot] if slot in self.values else slot.array()

    def activation(self, index: int = 0) -> Activation:
        x = self.value(index)
        if not isinstance(x, Activation):
            raise SignbitError(f"its input {index} must depend on the network's input")
        return x

    def constant(self, index: int, dtype: type = np.float32) -> np.ndarray:
        array = self.value(index)
        if isinstance(array, Activation) or not np.issubdtype(array.dtype, dtype):
            raise SignbitError(f"its input {index} must be a constant of {dtype.__name__}")
        return array

    def integers(self, index: int) -> list[int]:
        array = self.constant(index, np.integer)
        require(array.size <= 2**16, f"its input {index} is too long")
        return array.ravel().tolist()

    @property
    def result_shape(self) -> tuple[int, ...]:
        """Of one sample, as the file declares it."""
        batch, *shape = self.operator.outputs[0].shape
        require(batch == self.batch and shape, "it must keep the batch as the first of its axes")
        return tuple(shape)

    def checked(self, result: Value | Sequence[Value]) -> Sequence[Value]:
        """Each output's value. One that is not as the file declares it has been misread."""
        results = result if isinstance(result, Sequence) else [result]
        for x, slot in zip(results, self.operator.outputs, strict=True):
            if isinstance(x, Activation):
                is_packed = slot.dtype == "int32" and self.operator.kind.startswith("Lce")
                require(
                    is_packed or slot.dtype == "float32",
                    f"its result has type {slot.dtype}. Convert the model without quantising it "
                    "to integers",
                )
                last = ceil_div(x.shape[-1], WORD_BITS) if is_packed else x.shape[-1]
                shape = (self.batch, *x.shape[:-1], last)
                require(shape == slot.shape, f"it gives shape {shape}, not {slot.shape!s:.80}")
        return results


def on_images(x: Activation, function: Callable[[Activation], Activation]) -> Activation:
    """Call `function` with the channels first. The file has them last."""
    require(x.rank == 4, f"it needs rows, columns and channels, but a sample has shape {x.shape}")
    return x.along(2, function)


def window_over(
    shape: Sequence[int],
    padding: int,
    size: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int] = (1, 1),
) -> Window:
    """For samples of this shape, with the padding VALID or SAME."""
    window = Window.of(size, stride, dilation, (), ())
    if padding == Padding.VALID:
        return window
    require(padding == Padding.SAME, f"padding {padding} is unknown")
    return window.padded_same(shape)


def activated(x: Activation, function: int) -> Activation:
    """The activation that an operator has fused into it."""
    if function == ActivationFunctionType.NONE:
        return x
    require(function in _FUSED_CLAMPS, f"fused activation {function} is not supported")
    x.builder.name = x.builder.role("activation")
    return builder.clamp(x, *_FUSED_CLAMPS[function])
