"""Whether a layer's forward sums are the CPU's, for `signbit.backends.cuda.first_run`."""

import numpy as np
import torch

from signbit.backends.cuda import first_run
from signbit.backends.cuda.training.kernels.operands import Rule
from signbit.graph import Tensor, Window, ops, reference

_LARGEST_EXACT = 2**22  # two parts in TF32 hold any whole number up to this
_FLOAT32 = np.finfo(np.float32)


def sums_are_right(
    sums: torch.Tensor,
    sources: tuple[torch.Tensor, torch.Tensor],
    packed: tuple[torch.Tensor, torch.Tensor],
    rules: tuple[Rule, Rule],
    geometry: tuple[Window, int, int],
) -> bool:
    """Compare a few samples' sums. Each pair holds the input's part, then the weights'."""
    # The CPU cannot draw the GPU's random numbers, so it starts from what was drawn.
    x, weight = (
        drawn if rule.is_random else source
        for source, drawn, rule in zip(sources, packed, rules, strict=True)
    )
    inputs = _operand(first_run.samples(x, len(x)), rules[0])
    conv = ops.Conv(_operand(weight.detach().cpu().numpy(), rules[1]), *geometry)
    result = Tensor(tuple(sums.shape[1:]))
    expected = reference.apply(conv, [inputs], result).astype(np.float64)

    window, groups, padding_value = geometry
    ones = ops.Conv(np.ones_like(conv.weights), window, groups, abs(padding_value))
    magnitudes = reference.apply(ones, [np.abs(inputs)], result).astype(np.float64)
    limits = _rounding_bound(magnitudes, conv.fan_in)
    if (inputs == np.rint(inputs)).all():
        limits[magnitudes <= _LARGEST_EXACT] = 0

    defined = magnitudes < _FLOAT32.max / 2  # a sum that meets NaN or may overflow is not judged
    found = first_run.samples(sums, len(sums))
    return bool((np.abs(found[defined] - expected[defined]) <= limits[defined]).all())


def _operand(values: np.ndarray, rule: Rule) -> np.ndarray:
    takes_sign = rule.binary and not rule.is_random
    return (np.where(values >= 0, 1, -1) if takes_sign else values).astype(np.float32)


def _rounding_bound(magnitudes: np.ndarray, terms: int) -> np.ndarray:
    """The most that real sums can be off, given the sums of their terms' magnitudes.

    Splitting a term into two parts in TF32 loses up to 4 units in its last place. Tensor cores
    truncate, so adding each part can lose one unit of the total, or the part if it is denormal.
    The bound is twice all that.
    """
    return 2 * (2 * terms + 4) * (magnitudes * _FLOAT32.eps + _FLOAT32.smallest_normal)
