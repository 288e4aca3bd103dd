"""The float twin of a binary network, for teachers and baselines."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from signbit.graph.grid import BIT, Grid, Width
from signbit.nn.block import BinaryBlock
from signbit.nn.conv import BinaryConv1d, BinaryConv2d
from signbit.nn.exact_norm import ExactBatchNorm
from signbit.nn.layers import BinaryLayer
from signbit.nn.linear import BinaryLinear
from signbit.nn.quant_layers import QuantConv1d, QuantConv2d, QuantLinear
from signbit.nn.quantizers import FixedPoint, Quantizer
from signbit.nn.shift import ShiftBatchNorm
from signbit.nn.signs import Sign

BINARY_TWINS = {nn.Linear: BinaryLinear, nn.Conv1d: BinaryConv1d, nn.Conv2d: BinaryConv2d}
QUANT_TWINS = {nn.Linear: QuantLinear, nn.Conv1d: QuantConv1d, nn.Conv2d: QuantConv2d}


def layer_of_widths(
    kind: Any, weight_bits: Width, input_bits: Width | None, **quant_options: bool
) -> Callable[..., BinaryLayer]:
    """What makes the twin of a `kind` of torch's layers: a binary one if the widths allow."""
    if Grid.of_width(weight_bits) == BIT and (
        input_bits is None or Grid.of_width(input_bits) == BIT
    ):
        return partial(BINARY_TWINS[kind], binarize_input=input_bits is not None)
    widths = {"weight_bits": weight_bits, "input_bits": input_bits}
    return partial(QUANT_TWINS[kind], **widths, **quant_options)


def float_twin(net: nn.Module, activation: Callable[[], nn.Module] = nn.Hardtanh) -> nn.Module:
    """An untrained float network of the same shape, in torch's own layers.

    >>> teacher = float_twin(signbit.models.convnet(), torch.nn.ReLU)

    Each sign or quantiser becomes an `activation`, and each batch norm the ordinary one. What only
    rounds is left out: a `FixedPoint`, and a signed quantiser of three bits or more.
    """

    def twin(module: nn.Module) -> nn.Module:
        if isinstance(module, Sign | Quantizer | FixedPoint):
            return activation() if _is_activation(module) else nn.Identity()
        if isinstance(module, BinaryLayer):
            kind = next(
                kind for kind in (*BINARY_TWINS, nn.ConvTranspose2d) if isinstance(module, kind)
            )
            rounding = module.input_sign or getattr(module, "input_quantizer", None)
            before = [activation()] if _is_activation(rounding) else []
            before += [nn.Dropout(module.input_dropout)] if module.input_dropout else []
            return nn.Sequential(*before, like(module, kind))
        if isinstance(module, ShiftBatchNorm | ExactBatchNorm):
            norm = nn.BatchNorm1d if isinstance(module, nn.BatchNorm1d) else nn.BatchNorm2d
            return norm(module.num_features, module.eps, module.momentum, module.affine)
        children = {
            name: twin(child) for name, child in module._modules.items() if child is not None
        }
        if type(module) is BinaryBlock:
            return nn.Sequential(OrderedDict(children))
        module._modules.update(children)
        if callable(reset := getattr(module, "reset_parameters", None)):
            reset()
        return module

    result = twin(copy.deepcopy(net)).train(net.training)
    weight = next(net.parameters(), None)
    return result if weight is None else result.to(weight.device, weight.dtype)


def _is_activation(rounding: nn.Module | None) -> bool:
    if isinstance(rounding, Quantizer):
        return not rounding.signed or rounding.grid.bits <= 2
    return isinstance(rounding, Sign)


def like(layer: Any, kind: Any, **extras: Any) -> Any:
    """A new layer of another kind with the geometry of `layer`."""
    if isinstance(layer, nn.Linear):
        names = "in_features out_features"
    else:
        names = "in_channels out_channels kernel_size stride padding dilation groups padding_mode"
    if isinstance(layer, nn.ConvTranspose2d):
        names += " output_padding"
    geometry = {name: getattr(layer, name) for name in names.split()}
    place = {"device": layer.weight.device, "dtype": layer.weight.dtype}
    return kind(**geometry, **place, bias=layer.bias is not None, **extras)
