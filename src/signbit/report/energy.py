"""A rough energy estimate, from Horowitz's 2014 figures for 45 nm chips. Nothing is measured."""

from dataclasses import astuple, dataclass

from signbit.graph import BIT, Grid

# All in picojoules.
_INT8_ADD, _INT8_MULTIPLY = 0.03, 0.2
_FLOAT_ADD, _FLOAT_MULTIPLY = 0.9, 3.7
_ACCESS_BY_CAPACITY = {8 * 2**10: 10, 32 * 2**10: 20, 2**20: 100}  # 64 bits from so many bytes
_DRAM_ACCESS = 1300

ASSUMPTIONS = (
    "Energy is an estimate from Horowitz's 2014 figures for 45 nm, not a measurement. A "
    f"multiply-add costs {_FLOAT_MULTIPLY + _FLOAT_ADD:g} pJ with real weights and "
    f"{_INT8_MULTIPLY + _INT8_ADD:g} pJ in int8. With binary weights it costs one add: "
    f"{_INT8_ADD:g} pJ on bits or bytes (there is no figure for XNOR and popcount) and "
    f"{_FLOAT_ADD:g} pJ on other inputs. Wider codes add int8's multiply, scaled by both widths. "
    "For each sample, a layer's weights are read once at their width, and its input is written "
    "once and read once. 64 bits cost "
    + ", ".join(
        f"{cost} pJ within {size // 2**10} KiB" for size, cost in _ACCESS_BY_CAPACITY.items()
    )
    + f" and {_DRAM_ACCESS} pJ beyond, where all the weights share one memory. Other ops are left "
    "out. The float32 and int8 figures are for the same shapes."
)


@dataclass(frozen=True)
class Energy:
    """Picojoules for one sample: as frozen, and with every weight and input of another type."""

    frozen: float = 0.0
    float32: float = 0.0
    int8: float = 0.0

    def __add__(self, other: "Energy") -> "Energy":
        return Energy(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Amount:
    """A number of values, and the bits that they take when frozen."""

    count: int
    bits: int


def estimate(
    multiply_adds: int,
    input_grid: Grid | None,
    weight_grid: Grid | None,
    input: Amount,
    weights: Amount,
    all_weights: Amount,
) -> Energy:
    """The energy of one layer with weights."""

    def total(per_product: float, width: int | None) -> float:
        inputs, own, memory = (
            amount.count * width if width else amount.bits
            for amount in (input, weights, all_weights)
        )
        return multiply_adds * per_product + 2 * _moving(inputs, inputs) + _moving(own, memory)

    return Energy(
        frozen=total(_multiply_add(input_grid, weight_grid), None),
        float32=total(_multiply_add(None, None), 32),
        int8=total(_INT8_MULTIPLY + _INT8_ADD, 8),
    )


def _multiply_add(input: Grid | None, weight: Grid | None) -> float:
    if weight is None or input is None or input.bits > 8:
        return _FLOAT_ADD if weight == BIT else _FLOAT_MULTIPLY + _FLOAT_ADD
    if BIT in (input, weight):
        return _INT8_ADD
    # A multiplier has a cell for each pair of its operands' bits.
    return _INT8_MULTIPLY * input.bits * weight.bits / 64 + _INT8_ADD


def _moving(bits: int, memory_bits: int) -> float:
    costs = [cost for size, cost in _ACCESS_BY_CAPACITY.items() if memory_bits <= 8 * size]
    return bits / 64 * min(costs, default=_DRAM_ACCESS)
