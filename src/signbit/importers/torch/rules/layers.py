"""Rules for the layers of `signbit.nn`, each of which stands for one method of the layer."""

from dataclasses import replace
from functools import partial

import torch

from signbit import nn
from signbit.errors import require
from signbit.graph import BIT, INT8, ops
from signbit.importers import builder
from signbit.importers.builder import Activation
from signbit.importers.builder.transposed import convolve_transposed
from signbit.importers.torch.rules.layout import pad
from signbit.importers.torch.rules.pointwise import BATCH_STATISTICS, normalized
from signbit.importers.torch.rules.table import Rule, TorchCall, along_channels, constant
from signbit.importers.torch.rules.windows import weighted_sums
from signbit.nn.op_layer import OpLayer


def of_layer(module: torch.nn.Module) -> tuple[str, Rule] | None:
    """The method of `module` to record as one call, and its rule."""
    if isinstance(module, OpLayer):
        return "forward", lambda call, x, *others: x.apply(module.op(), *others, name=module.name)
    if isinstance(module, nn.BinaryLayer):
        # Its signs, scale and bias are recorded on their own, with any hooks on them.
        return "_multiply", partial(_sums, module)
    forward = getattr(module.forward, "__func__", None)
    rule = _FORWARDS.get(forward)
    return rule and ("forward", partial(rule, module))


def _sums(
    layer: nn.BinaryLayer, call: TorchCall, x: Activation, weight: torch.Tensor
) -> Activation:
    require(layer.weight.isfinite().all(), "the weights hold NaN or infinity")
    sums = partial(weighted_sums, grid=None if layer.weight_grid == BIT else layer.weight_grid)
    if layer.weight.dim() == 2:
        return sums(x, weight)
    require(x.rank == layer.weight.dim(), "its input has no batch axis")
    window, mode = layer.window, str(layer.padding_mode)
    if isinstance(layer, nn.BinaryConvTranspose2d):
        size = call.result_shape[1:]
        return sums(x, weight, window, size, layer.groups, product=convolve_transposed)
    if mode != "zeros":
        x = pad(call, x, window.edges[: 2 * (x.rank - 2)], mode)
        window = replace(window, before=(0, 0), after=(0, 0))
    return sums(x, weight, window, layer.groups, layer.padding_value)


def _sign(layer: nn.Sign, call: TorchCall, x: Activation) -> Activation:
    require(not (layer.stochastic and layer.training), "it stays stochastic in evaluation")
    if layer.offset is not None:
        x.builder.learned = True
        x = builder.affine(x, 1, along_channels(layer.offset, x), name=x.builder.role("offset"))
    return x.pointwise(ops.Threshold.sign(x.type.channels))


def _shift_norm(layer: nn.ShiftBatchNorm, call: TorchCall, input: Activation) -> Activation:
    require(not layer.training and layer.running_mean is not None, BATCH_STATISTICS)
    return normalized(call, input, layer.running_mean, layer.evaluation_scale(), layer.bias)


def _quantize(layer: nn.Quantize, call: TorchCall, x: Activation) -> Activation:
    x.builder.learned = True
    scaling = along_channels(layer.scale, x), along_channels(layer.offset, x)
    return builder.affine(x, *scaling, name=x.builder.role("scale")).pointwise(ops.Quantize())


def _quantizer(layer: nn.Quantizer, call: TorchCall, x: Activation) -> Activation:
    require(not layer.training, "it stays in training mode")
    scale, shift = layer.scaling()
    scaling = constant(scale), along_channels(shift, x)
    scaled = builder.affine(x, *scaling, name=x.builder.role("scale"), learned=True)
    return builder.quantized(scaled, layer.grid)


def _fixed_point(layer: nn.FixedPoint, call: TorchCall, x: Activation) -> Activation:
    require(not layer.training, "it stays in training mode")
    # The step counts as fixed, so that a layer or a pool after it can sum its bytes.
    step, role = layer.step.item(), x.builder.role
    x = builder.affine(x, 1 / step, name=role("scale"), learned=False)
    codes = x.pointwise(ops.Quantize(-INT8.low))
    return builder.affine(codes, step, INT8.low * step, name=role("levels"), learned=False)


def _exact_norm(layer: nn.ExactBatchNorm, call: TorchCall, input: Activation) -> Activation:
    require(not layer.training and layer.running_mean is not None, BATCH_STATISTICS)
    scale, offset = (along_channels(vector, input) for vector in layer.scaling())
    return builder.affine(input, scale, offset, learned=True)


_FORWARDS: dict[object, Rule] = {
    nn.Sign.forward: _sign,
    nn.ShiftBatchNorm.forward: _shift_norm,
    nn.Quantize.forward: _quantize,
    nn.Quantizer.forward: _quantizer,
    nn.FixedPoint.forward: _fixed_point,
    nn.ExactBatchNorm.forward: _exact_norm,
}
