"""The ops that learn nothing. Those that are steps get a straight-through gradient."""

from typing import Any

import torch

from signbit.backends.torch_ops import TorchOp
from signbit.graph import Tensor, ops
from signbit.nn.channels import other_axes, per_channel
from signbit.nn.op_layer import OpLayer

_SHORTEST_RAMP = 1e-3  # keeps the slope of a constant channel finite


class FixedOp(OpLayer):
    """An op in its torch form."""

    def __init__(self, name: str, op: ops.Op, input: Tensor, output: Tensor) -> None:
        super().__init__()
        self.name, self.form = name, TorchOp(op, input, output)
        for key, constant in list(self.form.named_buffers()):
            self.form.register_buffer(key, constant, persistent=False)

    def op(self) -> ops.Op:
        return self.form.op

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        op, x = self.form.op, inputs[0]
        if not (isinstance(op, ops.Threshold | ops.Quantize) and x.requires_grad):
            return self.form(*inputs)
        values = x.detach().float()
        slopes = _in_range(op, values) if isinstance(op, ops.Quantize) else self._slopes(values)
        return _WithSlopes.apply(x, self.form(values), slopes)

    def _slopes(self, x: torch.Tensor) -> torch.Tensor:
        """Those of a ramp through a channel's thresholds, half a step longer at either end.

        A sign has one threshold, and its ramp spans a deviation either way, as after batch norm.
        """
        thresholds, flips = (self.form.get_buffer(name) for name in ("thresholds", "flips"))
        grid, input_grid = self.form.output.grid, self.form.input.grid
        assert grid
        is_finite = thresholds.isfinite()
        first = thresholds.where(is_finite, torch.inf).amin(1)
        last = thresholds.where(is_finite, -torch.inf).amax(1)
        deviations = x.std(other_axes(x), correction=0)
        gaps = torch.where(last > first, (last - first) / (is_finite.sum(1) - 1), 2 * deviations)
        # A threshold on a grid is the level that reaches it, and the one before must learn too.
        reach = (gaps / 2).clamp(min=input_grid.step if input_grid else _SHORTEST_RAMP)
        slopes = torch.where(flips, -grid.step, grid.step) / (2 * reach)
        on_ramp = (x >= per_channel(first - reach, x)) & (x <= per_channel(last + reach, x))
        return on_ramp * per_channel(slopes, x)

    def extra_repr(self) -> str:
        return f"{self.name!r}, {type(self.form.op).__name__}"


def _in_range(op: ops.Quantize, x: torch.Tensor) -> torch.Tensor:
    return (x + op.zero_point - op.top / 2).abs() <= (op.top + 1) / 2


class _WithSlopes(torch.autograd.Function):
    """A result of `x`, whose gradient is multiplied by these slopes."""

    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, result: torch.Tensor, slopes: torch.Tensor
    ) -> torch.Tensor:
        ctx.save_for_backward(slopes)
        return result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None
