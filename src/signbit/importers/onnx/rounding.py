"""What a quantiser's node says: its range and its rounding, for constants and activations alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from signbit.errors import require
from signbit.graph.onnx_names import integer_range
from signbit.importers.onnx.call import NodeCall
from signbit.importers.onnx.storage import dtype_of

Function = Callable[[np.ndarray], np.ndarray]

# QONNX's UP is away from zero, and its DOWN is towards zero.
_MODES: dict[str, Function] = {
    "ROUND": np.rint,
    "HALF_EVEN": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "UP": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "DOWN": np.trunc,
    "HALF_UP": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "HALF_DOWN": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
}
_INTEGER_TYPES = {
    f"{'' if signed else 'u'}int{bits}": integer_range(bits, signed)
    for bits in (2, 4, 8, 16)
    for signed in (True, False)
}
_WIDEST = 32


@dataclass(frozen=True)
class Quantizer:
    """QONNX's `(level(x / scale + zero_point) - result_zero_point) * result_scale`."""

    scale: np.ndarray
    zero_point: np.ndarray
    function: Function  # rounds, within `low` and `high`
    low: float
    high: float
    result_zero_point: np.ndarray
    result_scale: np.ndarray

    def level(self, x: np.ndarray) -> np.ndarray:
        """The whole number for a value that is already scaled and shifted."""
        return np.clip(self.function(x), self.low, self.high)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        levels = self.level(x / self.scale + self.zero_point)
        return (levels - self.result_zero_point) * self.result_scale


def sign(x: np.ndarray) -> np.ndarray:
    """+1 or -1, with 0 positive."""
    return np.where(x >= 0, np.float32(1), np.float32(-1))


def quantizer(call: NodeCall) -> Quantizer:
    """That of a Quant, IntQuant or Trunc node."""
    scale, zero_point = call.floats(1), call.constant(2).astype(np.float32)
    bits, is_trunc = _width(call, 3), call.node.op_type == "Trunc"
    mode = call.attribute("rounding_mode", "FLOOR" if is_trunc else "ROUND").upper()
    signed, narrow = bool(call.attribute("signed", 1)), bool(call.attribute("narrow", 0))
    if bits == 1 and signed and not is_trunc:
        return Quantizer(scale, zero_point, sign, -1, 1, zero_point, scale)
    require(mode in _MODES, f"rounding mode {mode!r} is unknown")
    function = _MODES[mode]
    low: float
    high: float
    if not is_trunc:
        low, high = integer_range(bits, signed, narrow)
        return Quantizer(scale, zero_point, function, low, high, zero_point, scale)
    if call.has(5):
        divisors = np.unique(2 ** np.rint(np.log2(call.floats(4) / scale)))
        require(
            divisors.size == 1 and 0 < divisors[0] < np.inf,
            "its output scale must be the same positive multiple of its scale in every channel",
        )
        divisor, (low, high) = divisors[0], integer_range(_width(call, 5), signed, narrow)
        result = zero_point / divisor, call.floats(4)
    else:  # the first version neither clamps nor rescales
        divisor, low, high = np.float32(2.0 ** (bits - _width(call, 4))), -np.inf, np.inf
        result = zero_point, scale
    return Quantizer(
        scale, zero_point, lambda x: function(np.rint(x) / divisor), low, high, *result
    )


def linear_zero_point(call: NodeCall) -> tuple[np.ndarray, int, int]:
    """A QuantizeLinear's zero point, and the lowest and highest value of its type."""
    default = dtype_of(call.attribute("output_dtype", 0) or TensorProto.UINT8)
    zero_point = call.constant(2) if call.has(2) else np.zeros((), default)
    name = zero_point.dtype.name
    require(name in _INTEGER_TYPES, f"it quantises to {name}. Use integers of 2, 4 or 8 bits")
    return zero_point, *_INTEGER_TYPES[name]


def _width(call: NodeCall, index: int) -> int:
    bits = call.scalar(index, "bit width", 0)
    require(
        bits in range(1, _WIDEST + 1),
        f"its bit width is {bits:g}, and must be a whole number from 1 to {_WIDEST}",
    )
    return int(bits)
