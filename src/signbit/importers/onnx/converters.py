"""Which function converts each ONNX op, and what it may be given."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from signbit.errors import require
from signbit.graph.onnx_names import CHANNELS_LAST_DOMAIN, QONNX_DOMAINS
from signbit.importers import builder
from signbit.importers.builder import Activation
from signbit.importers.onnx import (
    constants,
    functions,
    layers,
    layout,
    pointwise,
    quantizers,
    signs,
)
from signbit.importers.onnx.call import NodeCall, Ranking, Value
from signbit.importers.onnx.unread import refuse_unread

Converter = Callable[[NodeCall], Value]

# These take an activation as it comes: of an integer type, or with a sign still pending.
_PASSIVE: dict[str, Converter] = {
    **dict.fromkeys(constants.RESHAPES, layout.reshape),
    "Cast": pointwise.cast,
    "Dropout": pointwise.identity,
    "Identity": pointwise.identity,
    "Shape": lambda call: constants.shape_of(call, (call.batch, *call.activation().shape)),
    "Transpose": layout.transpose,
}
_QONNX: dict[str, Converter] = {
    "BipolarQuant": signs.bipolar_quant,
    "Im2Col": layers.im2col,
    "IntQuant": quantizers.quant,
    "MaxPoolNHWC": layers.pool,
    "MultiThreshold": signs.multi_threshold,
    "Quant": quantizers.quant,
    "Trunc": quantizers.quant,
    "XnorPopcountMatMul": layers.xnor_popcount,
}
CONVERTERS: dict[str, Converter] = {
    **_PASSIVE,
    **_QONNX,
    **functions.CONVERTERS,
    "Add": pointwise.add,
    "ArgMax": layout.ranking,
    "AveragePool": layers.pool,
    "BatchNormalization": pointwise.batch_norm,
    "Clip": quantizers.clip,
    "Concat": layout.concat,
    "Conv": layers.conv,
    "ConvInteger": layers.integer_layer,
    "DequantizeLinear": quantizers.dequantize_linear,
    "Div": pointwise.divide,
    "Gemm": layers.gemm,
    "GlobalAveragePool": layers.global_pool,
    "GlobalMaxPool": layers.global_pool,
    "Greater": signs.compare,
    "GreaterOrEqual": signs.compare,
    "LeakyRelu": pointwise.prelu,
    "Less": signs.compare,
    "LessOrEqual": signs.compare,
    "LogSoftmax": layout.softmax,
    "MatMul": layers.matmul,
    "MatMulInteger": layers.integer_layer,
    "MaxPool": layers.pool,
    "Mul": pointwise.multiply,
    "Neg": lambda call: builder.affine(call.activation(), -1),
    "PRelu": pointwise.prelu,
    "Pad": layers.pad,
    "QuantizeLinear": quantizers.quantize_linear,
    "ReduceMax": layers.global_pool,
    "ReduceMean": layers.global_pool,
    "ReduceMin": layers.global_pool,
    "ReduceSum": layers.global_pool,
    "Relu": lambda call: builder.clamp(call.activation(), 0),
    "Round": quantizers.round_,
    "Sign": signs.sign,
    "Softmax": layout.softmax,
    "Sub": pointwise.add,
    "Sum": pointwise.add,
    "TopK": layout.ranking,
}

_OTHER_DOMAINS = {
    CHANNELS_LAST_DOMAIN: ("BatchNormalization", "Conv", "MaxPool"),
    "com.microsoft": ("DequantizeLinear", "QuantizeLinear"),  # for 4 bits before opset 21
}
_TAKE_INTEGERS = ("Clip", "ConvInteger", "DequantizeLinear", "MatMulInteger")
_UNSUPPORTED = "signbit cannot run this op. Remove it, or see docs/onnx.md for what is supported"


def convert(call: NodeCall) -> Value:
    """A node's result: a constant if it can be folded, else an activation in the graph."""
    op_type, domain = call.node.op_type, call.node.domain
    require(op_type in {*CONVERTERS, *constants.POINTWISE, *constants.OTHERS}, _UNSUPPORTED)
    usual = QONNX_DOMAINS if op_type in _QONNX else ("", "ai.onnx")
    require(
        domain in usual or op_type in _OTHER_DOMAINS.get(domain, ()),
        f"its domain {domain!r} is not supported",
    )
    first = call.inputs[0] if call.inputs else None
    if isinstance(first, Ranking) and op_type in ("Cast", "Identity", "Squeeze"):
        return first
    result = _result(call)
    refuse_unread(call)
    return result


def _result(call: NodeCall) -> Value:
    op_type = call.node.op_type
    if all(value is None or isinstance(value, np.ndarray) for value in call.inputs):
        return constants.evaluate(call)
    require(
        not any(isinstance(value, Ranking) for value in call.inputs),
        "it reads a TopK or ArgMax, which can only end the model",
    )
    for on_signs in (signs.through_levels, signs.count_of_comparisons, signs.masked):
        if result := on_signs(call):
            return result
    require(op_type in CONVERTERS, _UNSUPPORTED)
    if op_type not in _PASSIVE:
        inputs = list(call.inputs)
        for index, value in enumerate(inputs):
            if isinstance(value, Activation):
                require(
                    not value.is_integer or op_type in _TAKE_INTEGERS,
                    "it computes in an integer type. Cast its input to float32 first",
                )
                inputs[index] = builder.realized(value)
        call = replace(call, inputs=inputs)
    if call.node.domain == CHANNELS_LAST_DOMAIN or op_type == "MaxPoolNHWC":
        return _channels_last(call)
    return CONVERTERS[op_type](call)


def _channels_last(call: NodeCall) -> Activation:
    """An op whose first input and result have their channels on the last axis."""
    x = call.activation()
    *others, last = range(len(x.shape))
    moved = replace(call, inputs=[x.transposed([last, *others]), *call.inputs[1:]])
    result = CONVERTERS[call.node.op_type](moved)
    assert isinstance(result, Activation)
    return result.transposed([*range(1, last + 1), 0])
