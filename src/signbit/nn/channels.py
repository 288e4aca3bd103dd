"""Per-channel vectors against batches, whose channels are on axis 1."""

from torch import Tensor


def per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """`vector`, shaped to broadcast along the channels of `x`."""
    return vector.view(-1, *[1] * (x.dim() - 2))


def other_axes(x: Tensor) -> list[int]:
    """The batch axis and the positions: what a per-channel statistic is taken over."""
    return [0, *range(2, x.dim())]
