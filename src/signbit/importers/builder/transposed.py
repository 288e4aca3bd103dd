"""A transposed convolution as ordinary ones, so that it runs on their kernels.

With a stride of 2, even outputs meet one half of the taps and odd outputs the other. Each such
*phase* is a convolution of the input itself, with no zeros put in, and `DepthToSpace` interleaves
their results.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from signbit.errors import require
from signbit.graph import Window, ops
from signbit.graph.limits import require_within
from signbit.graph.tensor import as_pair
from signbit.importers.builder.activation import Activation
from signbit.importers.builder.arithmetic import affine
from signbit.importers.builder.layers import convolve
from signbit.importers.builder.moves import MAX_BLOCK, depth_to_space, gather, places
from signbit.sizes import ceil_div


@dataclass(frozen=True)
class _Phase:
    """Along one axis: the taps that reach these outputs, and their window over the input."""

    taps: list[int]
    dilation: int
    before: int  # negative where the window starts inside the input
    after: int


def convolve_transposed(
    x: Activation,
    weights: np.ndarray,
    window: Window,
    size: Sequence[int],
    groups: int = 1,
    **options: Any,
) -> Activation:
    """`window` is that of the convolution which it transposes, and `size` its result's plane.

    `weights` have a row for each input channel. `options` go to `convolve`.
    """
    require(
        len(weights) == x.shape[0] and len(weights) % groups == 0 and min(size) >= 1,
        f"weights of shape {weights.shape} in {groups} groups do not fit input shape {x.shape}",
    )
    require_within(math.prod(window.stride), MAX_BLOCK, "positions in a block", "its stride")
    x.builder.reserve(weights.shape)
    grouped = weights.reshape(groups, len(weights) // groups, -1, *window.size).swapaxes(1, 2)
    filters = grouped.reshape(-1, *grouped.shape[2:])
    counts = list(map(ceil_div, as_pair(size, 1), window.stride))
    axes = map(_phases, (window, window), (0, 1), as_pair(x.shape[1:], 1), counts)
    phases = list(itertools.product(*axes))

    def sums(*alike: tuple[_Phase, ...]) -> Activation:
        """Phases with one window, as one convolution."""
        taken = np.concatenate([filters[:, :, y.taps][..., each.taps] for y, each in alike])
        result = convolve(x, taken, _window(*alike[0]), groups, **options)
        starts = [max(0, -phase.before) for phase in alike[0]]
        return _part(result, starts, counts)

    shapes = {tuple((len(p.taps), p.before, p.after) for p in pair) for pair in phases}
    if len(shapes) == 1 and groups == 1:
        deep = sums(*phases)
    else:
        reached = [sums(pair) if pair[0].taps and pair[1].taps else None for pair in phases]
        zeros = affine(next(filter(None, reached)), 0, learned=False)
        first, *others = (each or zeros for each in reached)
        deep = first.apply(ops.Concat(), *others)
    return _part(depth_to_space(deep, window.stride), (0, 0), as_pair(size, 1))


def _phases(window: Window, axis: int, length: int, count: int) -> list[_Phase]:
    """Output `stride * n + phase` takes input `n + offset` times each tap, for `count` of n."""
    stride, dilation = window.stride[axis], window.dilation[axis]
    phases = []
    for phase in range(stride):
        taps = np.arange(window.size[axis])[::-1]
        offsets, misses = np.divmod(phase + window.before[axis] - taps * dilation, stride)
        met = offsets[misses == 0].tolist() or [0]
        gap = dilation // math.gcd(stride, dilation)
        phases.append(_Phase(taps[misses == 0].tolist(), gap, -met[0], count + met[-1] - length))
    return phases


def _window(y: _Phase, x: _Phase) -> Window:
    return Window(
        (len(y.taps), len(x.taps)),
        dilation=(y.dilation, x.dilation),
        before=(max(y.before, 0), max(x.before, 0)),
        after=(max(y.after, 0), max(x.after, 0)),
    )


def _part(x: Activation, starts: Sequence[int], counts: Sequence[int]) -> Activation:
    """So many rows and columns from these. A series has only the columns."""
    rank = len(x.shape)
    return gather(x, {a: starts[a - rank] + places(x, counts[a - rank]) for a in range(1, rank)})
