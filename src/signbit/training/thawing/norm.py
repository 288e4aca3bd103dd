"""A batch norm in the place where one was folded, which starts by changing nothing.

Each weight that flips shifts its channel's sums, so a binary network does not train without one.
A frozen model no longer has the statistics, and so the first batch of training supplies them.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from signbit.graph import ops
from signbit.nn.channels import other_axes, per_channel
from signbit.nn.op_layer import OpLayer


class RestoredNorm(OpLayer, _BatchNorm):
    """Normalises, gives the result the first batch's mean and deviation, and applies the op.

    `weight` and `bias` are therefore in deviations, whatever the size of the sums.
    """

    momentum: float
    scales: Tensor
    offsets: Tensor
    first_mean: Tensor
    first_var: Tensor
    has_statistics: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, name: str, affine: ops.Affine) -> None:
        super().__init__(len(affine.scales))
        self.name = name
        self.register_buffer("scales", torch.tensor(affine.scales))
        self.register_buffer("offsets", torch.tensor(affine.offsets))
        self.register_buffer("first_mean", self.running_mean.clone())
        self.register_buffer("first_var", self.running_var.clone())
        self.register_buffer("has_statistics", torch.tensor(False))

    def op(self) -> ops.Affine:
        scales, offsets = (vector.numpy(force=True) for vector in self._scaling())
        return ops.Affine(scales, offsets, learned=True)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            scales, offsets = self._scaling()
            return x * per_channel(scales, x) + per_channel(offsets, x)
        # A CUDA graph is recorded after the first batch, and can read no flag.
        if not ((x.is_cuda and torch.cuda.is_current_stream_capturing()) or self.has_statistics):
            self._measure(x.detach().float())
        weight, bias = self._after_normalising()
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(x, *statistics, weight, bias, True, self.momentum, self.eps)

    def _measure(self, x: Tensor) -> None:
        var, mean = torch.var_mean(x, other_axes(x), correction=0)
        for buffer in (self.first_mean, self.running_mean):
            buffer.copy_(mean)
        for buffer in (self.first_var, self.running_var):
            buffer.copy_(var)
        self.has_statistics.fill_(True)

    def _after_normalising(self) -> tuple[Tensor, Tensor]:
        deviation = (self.first_var + self.eps).sqrt()
        mean = self.first_mean + self.bias * deviation
        return self.scales * deviation * self.weight, self.offsets + self.scales * mean

    def _scaling(self) -> tuple[Tensor, Tensor]:
        """Each channel's scale and offset in evaluation. Before training they are the op's own."""
        _, bias = self._after_normalising()
        gain = ((self.first_var + self.eps) / (self.running_var + self.eps)).sqrt() * self.weight
        scales = self.scales * gain
        return scales, bias - scales * self.running_mean

    def extra_repr(self) -> str:
        return f"{self.name!r}, {self.num_features}"
