"""The network that a recipe describes, fitted to the data's shape, classes and ranges."""

import math
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from signbit import models, nn
from signbit.errors import require
from signbit.graph import limits
from signbit.models.stack import Stack
from signbit.training.recipes import Recipe
from signbit.training.recipes.layers import parse_layers

# Real values are quantised over the range of all but this share at either end, so that a few
# spikes do not squeeze the rest into a few of the 256 levels.
OUTLIERS = 0.001
# The ranges come from evenly spaced samples that hold about this many values.
RANGE_VALUES = 2**25
LOCAL_CONTRAST = 9  # the side of its window, as in the paper's program for SVHN


class UnmaskedSign(nn.Sign):
    """A sign that passes its whole gradient, to measure what the paper's mask is worth."""

    def surrogate(self, x: Tensor) -> Tensor:
        return torch.ones_like(x)


def network_for(recipe: Recipe, x: np.ndarray, rows: np.ndarray, classes: int) -> torch.nn.Module:
    """A new network that takes raw samples like `x`. It learns ranges only from these `rows`."""
    with torch.device("meta"):
        weights = sum(p.numel() for p in _stack(recipe, x.shape[1:], classes).parameters())
    require(
        weights <= limits.MAX_WEIGHTS,
        f"the network would have {weights:,} weights, past the limit of {limits.MAX_WEIGHTS:,}. "
        "Lower the recipe's width, or shrink images with its shape.",
    )
    net = _stack(recipe, x.shape[1:], classes)
    for layer in net.modules():
        if isinstance(layer, nn.BinaryLayer) and layer.weight_sign is not None:
            layer.weight.data /= layer.initial_reach  # recipes' rates are for the paper's range
    if recipe.initial == "torch7":
        _start_as_torch7(net)
    if recipe.gradient == "unmasked":
        for layer in net.modules():
            if isinstance(layer, nn.BinaryLayer) and (sign := layer.input_sign) is not None:
                layer.input_sign = UnmaskedSign(sign.stochastic)
                layer.input_sign.offset = sign.offset
    net = torch.nn.Sequential(
        OrderedDict([*_preprocessing(recipe, x, rows), *net.named_children()])
    )
    return net if recipe.binary else nn.float_twin(net, torch.nn.ReLU)


def sized_like(recipe: Recipe, weights: Mapping[str, Tensor]) -> Recipe:
    """The recipe with the sizes of a checkpoint's layers, where it leaves them to the data.

    The sizes that suit the data may have been others when the checkpoint was written.
    """
    if recipe.stages or recipe.dense or recipe.layers:
        return recipe
    layers = [tensor for name, tensor in weights.items() if name.endswith(".weight")]
    filters = [len(tensor) for tensor in layers if tensor.dim() > 2]
    units = [len(tensor) for tensor in layers if tensor.dim() == 2]
    return recipe.changed(stages=filters[:: recipe.convs_per_stage], dense=units[:-1], width=1)


def binary_weights(net: torch.nn.Module) -> dict[str, Tensor]:
    """The latent weights of each layer that has them, by the layer's name."""
    return {
        name: layer.weight
        for name, layer in net.named_modules()
        if isinstance(layer, nn.BinaryLayer) and layer.weight_sign is not None
    }


def stage_count(shape: tuple[int, ...]) -> int:
    """How many stages halve an image or a series until about four positions a side are left."""
    return max(1, round(math.log2(max(shape[1:]) / 4)))


def _start_as_torch7(net: torch.nn.Sequential) -> None:
    """The paper's second program leaves its convolutions and last norm at Torch7's defaults."""
    for weight in binary_weights(net).values():
        if weight.dim() > 2:
            weight.data /= weight[0].numel() ** 0.5
    torch.nn.init.uniform_(net.get_parameter("output.1.weight"))


def _preprocessing(
    recipe: Recipe, x: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[str, torch.nn.Module]]:
    """The named steps that lead to the first layer's 8 bits, each fitted to what it is given."""
    is_filtered = recipe.contrast or recipe.whiten
    require(
        (x.ndim == 4 and x.dtype == np.uint8) or not is_filtered,
        f"contrast and whiten are for 8-bit images, but a sample has shape {x.shape[1:]} and type "
        f"{x.dtype}. Choose another recipe, or switch them off.",
    )
    if x.dtype == np.uint8 and not is_filtered:
        return
    sample = x[rows[:: math.ceil(len(rows) * x[0].size / RANGE_VALUES)]]
    if recipe.contrast:
        contrast = nn.NormalizeContrast(LOCAL_CONTRAST if recipe.contrast == "local" else None)
        yield "contrast", contrast
        sample = contrast(torch.from_numpy(sample).float()).numpy()
    if recipe.whiten:
        whiten = nn.Whiten.fit(sample, recipe.whiten)
        yield "whiten", whiten
        sample = whiten(torch.from_numpy(sample).float()).numpy()
    yield "quantize", nn.Quantize.fit(sample, OUTLIERS)


def _stack(recipe: Recipe, shape: tuple[int, ...], classes: int) -> torch.nn.Sequential:
    if recipe.layers:
        return _listed(recipe, shape, classes)
    sizes = (recipe.stages, recipe.dense)
    factor = recipe.width
    if recipe.units:  # a stage's channels must stay a multiple of those before
        factor = _scaled(recipe.stages[0], factor) / recipe.stages[0]
    stages, dense = (
        [_scaled(size, factor) for size in part]
        for part in (sizes if any(sizes) else _sizes_for(recipe, shape, classes))
    )
    ends: dict[str, Any] = {"input_shape": shape, "classes": classes}
    if recipe.units:
        return models.resnet(stages, units=recipe.units, **ends, **_widths(recipe))
    if not stages:
        return models.mlp(dense, **ends, **_options(recipe))
    _require_positions(shape)
    return models.convnet(
        stages,
        convs_per_stage=recipe.convs_per_stage,
        hidden=dense,
        kernel_size=recipe.kernel,
        **ends,
        **_options(recipe),
    )


def _listed(recipe: Recipe, shape: tuple[int, ...], classes: int) -> torch.nn.Sequential:
    """The network of the recipe's `layers`."""
    *hidden, output = parse_layers(recipe.layers)
    if any(layer.slides for layer in hidden):
        _require_positions(shape)
    stack = Stack(shape, **_options(recipe), exact_norm=True)
    for layer in hidden:
        channels, options = stack.shape[0], layer.options
        size = _scaled(layer.size, recipe.width) if layer.size else channels
        match layer.kind:
            case "conv" | "depthwise":
                groups = 1 if layer.kind == "conv" else channels
                stack.conv(size, groups=groups, **{"kernel": recipe.kernel} | options)
            case "unit":
                if recipe.width != 1:  # its filters must stay a multiple of its channels
                    size = channels * _scaled(size, 1 / channels)
                stack.unit(size, **options)
            case "average":
                stack.average()
            case "dense":
                stack.dense(size, **options)
    return stack.output(classes, **output.options)


def _scaled(size: int, factor: float) -> int:
    return max(1, round(size * factor))


def _require_positions(shape: tuple[int, ...]) -> None:
    require(
        len(shape) in (2, 3),
        f"convolutions need images or series, but a sample has shape {shape}. "
        "Use the recipe 'table'.",
    )


def _widths(recipe: Recipe) -> dict[str, Any]:
    return {key: getattr(recipe, key) for key in ("weight_bits", "input_bits", "end_bits")}


def _options(recipe: Recipe) -> dict[str, Any]:
    """What the layers of a `Stack` share."""
    return _widths(recipe) | {
        "input_dropout": recipe.input_dropout,
        "dropout": recipe.dropout,
        "stochastic": recipe.signs == "stochastic",
        "stochastic_weights": recipe.weight_signs == "stochastic",
        "shift_norm": recipe.batch_norm == "shift",
        "gradient": "approx-sign" if recipe.gradient == "approx-sign" else "straight-through",
        "offsets": recipe.offsets,
        "channel_scale": recipe.channel_scale,
    }


def _sizes_for(recipe: Recipe, shape: tuple[int, ...], classes: int) -> tuple[list[int], list[int]]:
    """The widths of the convolution stages and the dense layers that suit such samples."""
    last = min(max(256, 8 * classes), 2048)  # a score is a sum of bits, and needs enough of them
    if len(shape) not in (2, 3):
        if recipe.end_bits == 8:
            return [], [min(max(32, 2 * math.prod(shape), 4 * classes), 256)]
        # A binary unit mixes every feature equally, so telling them apart takes many.
        return [], [1024, last]
    count = stage_count(shape)
    if len(shape) == 2:
        filters = min(max(16, shape[0], 2 * classes), 128) if recipe.weight_bits == 8 else 64
        return [filters] * count, []
    return [min(32 << stage, 256) for stage in range(count)], [last]
