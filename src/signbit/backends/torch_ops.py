"""Each op as calls to torch: for the GPU where it has no kernel of ours, thawing and timing."""

import math

import numpy as np
import torch
from torch.nn import functional

from signbit.graph import BIT, BYTE, Tensor, Window, ops

_NEIGHBOURS = ("first", "second", "weights")


class TorchOp(torch.nn.Module):
    """An op in torch's quickest form, computed in the floating type of its input.

    Its convolution is only for timing: it leaves out byte scaling, and pads with zeros.
    """

    def __init__(self, op: ops.Op, input: Tensor, output: Tensor) -> None:
        super().__init__()
        self.op, self.input, self.output = op, input, output
        arrays = {"weights": op.values()} if isinstance(op, ops.Conv) else op.parameters()
        for name, array in (arrays | _tables(op, input)).items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.compute(*inputs).reshape(inputs[0].shape[0], *self.output.shape)

    def compute(self, x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        def per_channel(name: str) -> torch.Tensor:
            vector = self.get_buffer(name)
            return vector.view(len(vector), *[1] * (x.dim() - 2), *vector.shape[1:])

        match op := self.op:
            case ops.Conv():
                return self.convolve(op, x)
            case ops.Threshold():
                reached = x[..., None] >= per_channel("thresholds")
                codes = (reached != per_channel("flips")[..., None]).sum(-1, dtype=x.dtype)
                return op.grid.low + op.grid.step * codes
            case ops.Affine():
                return x * per_channel("scales") + per_channel("offsets")
            case ops.PRelu():
                return functional.prelu(x, self.get_buffer("slopes"))
            case ops.Clamp():
                return x.clamp(*op.ends)
            case ops.Sigmoid():
                return x.sigmoid()
            case ops.Tanh():
                return x.tanh()
            case ops.Sqrt():
                return x.sqrt()
            case ops.Reciprocal():
                return x.reciprocal()
            case ops.Quantize(zero_point, top):
                return (x.round() + zero_point).clamp(0, top)
            case ops.MaxPool(window):
                x, padding = self.planes(x, window, -math.inf)
                return functional.max_pool2d(
                    x, window.size, window.stride, padding, window.dilation
                )
            case ops.AvgPool(window, True) if window.dilation == (1, 1):
                x, padding = self.planes(x, window, 0)
                return functional.avg_pool2d(x, window.size, window.stride, padding)
            case ops.AvgPool(window, count_padding):
                counts = self.windows(torch.ones_like(x[:1, :1]), window, int(count_padding))
                return self.windows(x, window, 0).sum((-2, -1)) / counts.sum((-2, -1))
            case ops.Pad():
                return self.windows(x, op.window, op.value)
            case ops.Add():
                return x + others[0]
            case ops.Multiply():
                return x * others[0]
            case ops.Maximum():
                return x.maximum(others[0])
            case ops.Minimum():
                return x.minimum(others[0])
            case ops.Concat():
                return torch.cat([x, *others], 1)
            case ops.Softmax(log):
                return x.log_softmax(1) if log else x.softmax(1)
            case ops.ReduceChannels(kind):
                return x.sum(1) if kind == "sum" else x.amax(1)
            case ops.PackBits():
                bits = functional.pad(x.clamp(0), (0, -x.shape[1] % 8)).unflatten(1, (-1, 8))
                return (bits * self.get_buffer("powers")).sum(-1)
            case ops.Gather(indices):
                for axis in (axis for axis, each in enumerate(indices) if each is not None):
                    x = x.index_select(axis + 1, self.get_buffer(f"indices{axis}"))
                return x
            case ops.DepthToSpace(block):
                blocks = x.reshape(x.shape[0], *block, self.output.channels, *self.input.plane)
                return blocks.permute(0, 3, 4, 1, 5, 2)
            case ops.Resize():
                x = x.reshape(*x.shape[:2], *self.input.plane)
                for axis in (1, 0):  # along the last axis, with the two swapped after each
                    first, second, weights = (self.get_buffer(f"{n}{axis}") for n in _NEIGHBOURS)
                    x = torch.lerp(x[..., first], x[..., second], weights.to(x.dtype)).mT
                return x
            case ops.Reshape():
                return x
            case ops.Permute(axes):
                return x.permute(0, *(axis + 1 for axis in axes))
        raise AssertionError(op)

    def convolve(self, conv: ops.Conv, x: torch.Tensor) -> torch.Tensor:
        weights, window = self.get_buffer("weights"), conv.window
        if x.dim() == 2 and conv.groups == window.taps == 1:
            return functional.linear(x, weights.flatten(1))
        x, padding = self.planes(x, window, 0)
        return functional.conv2d(
            x, weights, None, window.stride, padding, window.dilation, conv.groups
        )

    def planes(
        self, x: torch.Tensor, window: Window, fill: float
    ) -> tuple[torch.Tensor, tuple[int, int]]:
        """`x` as images, and the padding left to torch's op, which takes even, modest amounts."""
        x, (top, left) = x.reshape(*x.shape[:2], *self.input.plane), window.before
        if (
            window.before == window.after
            and 2 * top <= window.size[0]
            and 2 * left <= window.size[1]
        ):
            return x, window.before
        return functional.pad(x, window.edges, value=fill), (0, 0)

    def windows(self, x: torch.Tensor, window: Window, fill: float) -> torch.Tensor:
        """A view of shape (samples, channels, rows, columns, window's rows, window's columns)."""
        x = x.reshape(*x.shape[:2], *self.input.plane)
        x = functional.pad(x, window.edges, value=fill) if window.is_padded else x
        for axis in (0, 1):
            x = x.unfold(2 + axis, window.span(axis), window.stride[axis])
            x = x[..., :: window.dilation[axis]]
        return x


class ExactTorchOp(TorchOp):
    """An op that rounds as the reference does, and keeps bits and bytes in a byte each.

    Real sums are float64 matrix products. That keeps them clear of TF32 and of cuDNN's inexact
    algorithms without touching torch's settings, which the whole process shares.
    """

    def __init__(self, op: ops.Op, input: Tensor, output: Tensor, device: torch.device) -> None:
        super().__init__(op, input, output)
        self.to(device)
        self.name = "torch"
        self.sample_bytes = 16 * max(input.size, output.size)  # with room for temporaries
        if isinstance(op, ops.Conv):
            self.name = "torch, float64"
            self.double()
            self.sample_bytes += 8 * op.groups * op.fan_in * math.prod(output.plane)
        elif isinstance(op, ops.Threshold):
            self.sample_bytes += 2 * output.size * op.thresholds.shape[1]

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        is_sum = not (self.op.is_pointwise or self.op.only_moves)
        with torch.autocast(inputs[0].device.type, enabled=False):
            result = super().forward(*(x.double() if is_sum else x.float() for x in inputs))
        is_bits, is_bytes = self.output.grid == BIT, self.output.is_within(BYTE)
        return result.to(torch.int8 if is_bits else torch.uint8 if is_bytes else torch.float32)

    def convolve(self, conv: ops.Conv, x: torch.Tensor) -> torch.Tensor:
        x = x * conv.byte_scale + conv.byte_offset
        windows = self.windows(x, conv.window, conv.pad_value).unflatten(1, (conv.groups, -1))
        rows = windows.permute(1, 0, 3, 4, 2, 5, 6).reshape(conv.groups, -1, conv.fan_in)
        weights = self.get_buffer("weights").reshape(conv.groups, -1, conv.fan_in).double()
        sums = torch.bmm(rows, weights.mT).transpose(0, 1)
        return sums.reshape(x.shape[0], -1, conv.filters).mT


def _tables(op: ops.Op, input: Tensor) -> dict[str, np.ndarray]:
    """The arrays that follow from an op's settings. A recorded CUDA graph could not upload them."""
    match op:
        case ops.Gather(indices):
            return {
                f"indices{axis}": np.array(x) for axis, x in enumerate(indices) if x is not None
            }
        case ops.Resize():
            return {
                f"{name}{axis}": array
                for axis, length in enumerate(input.plane)
                for name, array in zip(_NEIGHBOURS, op.neighbours(axis, length), strict=True)
            }
        case ops.PackBits():
            return {"powers": 2 ** np.arange(8, dtype=np.uint8)}
    return {}
