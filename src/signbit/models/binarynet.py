"""The networks of Courbariaux et al. 2016, binary or with a few more bits."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from signbit.errors import require
from signbit.models.stack import Stack


def mlp(
    hidden: int | Sequence[int] = 4096,
    *,
    depth: int = 3,
    input_shape: Sequence[int] = (1, 28, 28),
    classes: int = 10,
    **options: Any,
) -> nn.Sequential:
    """A dense network of `depth` hidden layers, or of one for each size in `hidden`.

    >>> net = mlp(4096, input_dropout=0.2, dropout=0.5)  # the paper's first set
    >>> net = mlp(2048, stochastic=True, shift_norm=True)  # its second

    The options, which `convnet` shares, are all off by default:

    - `weight_bits`, `input_bits`: the widths of the inner layers, 1 to 8 or "ternary".
    - `end_bits`: the width of the first and last layers' weights, and of the last layer's input.
    - `input_dropout`, `dropout`: the share dropped of the input, and of each layer's signs.
    - `stochastic`, `stochastic_weights`: stochastic signs of activations, and of weights.
    - `shift_norm`: shift-based batch norm in every layer but the last.
    - `gradient="approx-sign"`: `ApproxSign` on activations, for "straight-through".
    - `offsets`: a learned offset before each activation's sign.
    - `channel_scale`: XNOR-Net's scale on each layer's sums.
    """
    sizes = [hidden] * depth if isinstance(hidden, int) else hidden
    _require_positive(input_shape=input_shape, hidden=sizes, classes=[classes])
    return _finish(Stack(tuple(input_shape), **options), sizes, classes)


def convnet(
    width: int | Sequence[int] = 128,
    *,
    convs_per_stage: int = 2,
    hidden: int | Sequence[int] = 1024,
    kernel_size: int = 3,
    padding_value: int = 0,
    input_shape: Sequence[int] = (3, 32, 32),
    classes: int = 10,
    **options: Any,
) -> nn.Sequential:
    """Stages of convolutions that each end in a max-pool of 2, and then dense layers.

    >>> net = convnet(128)  # the paper's network for CIFAR-10
    >>> net = convnet((32, 64), convs_per_stage=1, hidden=(), input_shape=(6, 128), classes=7)

    `width` lists the stages' channels; a number w stands for (w, 2w, 4w). `hidden` lists the dense
    layers' sizes; a number stands for two layers. An `input_shape` of (channels, length) gives 1-D
    convolutions. Pooling drops an odd last row or column. `mlp` lists the options.
    """
    widths = [width, 2 * width, 4 * width] if isinstance(width, int) else width
    sizes = [hidden] * 2 if isinstance(hidden, int) else hidden
    require(
        len(input_shape) in (2, 3),
        f"input_shape must be (channels, height, width) or (channels, length), not {input_shape}.",
    )
    _require_positive(
        input_shape=input_shape,
        width=widths,
        hidden=sizes,
        classes=[classes],
        convs_per_stage=[convs_per_stage],
        kernel_size=[kernel_size],
    )
    stack = Stack(tuple(input_shape), **options)
    for filters in widths:
        for number in range(1, convs_per_stage + 1):
            pool = 2 if number == convs_per_stage else 1
            stack.conv(filters, kernel_size, pool=pool, padding_value=padding_value)
    return _finish(stack, sizes, classes)


def _finish(stack: Stack, hidden: Sequence[int], classes: int) -> nn.Sequential:
    for size in hidden:
        stack.dense(size)
    return stack.output(classes)


def _require_positive(**arguments: Sequence[int]) -> None:
    for name, sizes in arguments.items():
        for size in sizes:
            require(size >= 1, f"{name} must be 1 or more, but has {size}.")
