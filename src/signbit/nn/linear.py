"""The dense layer with binary weights and inputs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from signbit.nn.backend import backend_for
from signbit.nn.layers import BinaryLayer
from signbit.nn.signs import Sign


class BinaryLinear(BinaryLayer, torch.nn.Linear):
    """`torch.nn.Linear` on +1/-1 weights and inputs. `BinaryLayer` explains the extra arguments.

    >>> first = BinaryLinear(784, 512, binarize_input=False)
    >>> second = BinaryLinear(512, 512, binarize_input=Sign(stochastic=True))
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        binarize_input: bool | Sign = True,
        binarize_weight: bool | Sign = True,
        input_dropout: float = 0.0,
        channel_scale: bool = False,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self._configure(binarize_input, binarize_weight, input_dropout, channel_scale)

    def _sums(self, x: Tensor) -> Tensor:
        """Back ends take one leading axis. Offsets lie along axis 1, so they are added first."""
        has_more_axes = (
            backend_for(x) and x.dim() != 2 and x.numel() and x.shape[-1:] == (self.in_features,)
        )
        if not (has_more_axes and (backend := self.backend(x.reshape(-1, self.in_features)))):
            return super()._sums(x)
        rounded, rounding, _, _ = self._described_input(x, fuses=False)
        rows = rounded.reshape(-1, self.in_features)
        sums = backend.product(self._product_of((rows, rounding, None, None), backend))
        return sums.reshape(*x.shape[:-1], self.out_features)

    def _multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x, weight)
