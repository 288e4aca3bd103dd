"""Rules for the layers of `signbit.nn`, each of which stands for one method of the layer."""

from functools import partial

import torch

from signbit import nn
from signbit.errors import require
from signbit.freezing.call import Activation, Call, floats
from signbit.freezing.rules.layout import along
from signbit.freezing.rules.pointwise import BATCH_STATISTICS, normalized
from signbit.freezing.rules.table import Rule, require_constant
from signbit.freezing.rules.windows import weighted_sums
from signbit.graph import ops


def of_layer(module: torch.nn.Module) -> tuple[str, Rule] | None:
    """The method of `module` to record as one call, and its rule."""
    if isinstance(module, nn.BinaryLayer):
        # Its signs, scale and bias are recorded on their own, with any hooks on them.
        return "_multiply", partial(_sums, module)
    forward = getattr(module.forward, "__func__", None)
    rule = _FORWARDS.get(forward)
    return rule and ("forward", partial(rule, module))


def _sums(layer: nn.BinaryLayer, call: Call, x: Activation, weight: torch.Tensor) -> Activation:
    require_constant(weight)
    require(layer.weight.isfinite().all(), "the weights hold NaN or infinity")
    mode = getattr(layer, "padding_mode", "zeros")
    require(mode == "zeros", f"{mode!r} padding has no frozen form. Pad with a constant")

    def sums(x: Activation) -> Activation:
        may_be_bits = layer.weight_sign is not None
        return weighted_sums(
            call, x, weight, may_be_bits, layer.window, layer.groups, layer.padding_value
        )

    if weight.dim() == 2:
        return along(call, len(x.shape) - 1, sums, x)
    require(len(x.shape) + 1 == weight.dim(), "its input has no batch axis")
    return sums(x)


def _sign(layer: nn.Sign, call: Call, x: Activation) -> Activation:
    require(not (layer.stochastic and layer.training), "it stays stochastic in evaluation")
    if layer.offset is not None:
        shift = ops.Affine(floats(1, x.channels), floats(layer.offset, x.channels))
        x = call.add_learned(shift, x, role="offset")
    return call.add(ops.Threshold.sign(x.channels), x)


def _shift_norm(layer: nn.ShiftBatchNorm, call: Call, input: Activation) -> Activation:
    require(not layer.training and layer.running_mean is not None, BATCH_STATISTICS)
    return normalized(call, input, layer.running_mean, layer.evaluation_scale(), layer.bias)


def _quantize(layer: nn.Quantize, call: Call, x: Activation) -> Activation:
    scaling = ops.Affine(floats(layer.scale, x.channels), floats(layer.offset, x.channels))
    return call.add(ops.Quantize(), call.add_learned(scaling, x, role="scale"))


_FORWARDS: dict[object, Rule] = {
    nn.Sign.forward: _sign,
    nn.ShiftBatchNorm.forward: _shift_norm,
    nn.Quantize.forward: _quantize,
}
