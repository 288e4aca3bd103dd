"""Which function converts each ONNX op, and what it may be given."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from signbit.errors import require
from signbit.graph.onnx_names import CHANNELS_LAST_DOMAIN, QONNX_DOMAINS
from signbit.importers import builder
from signbit.importers.builder import Activation, formulas
from signbit.importers.builder.arithmetic import compact
from signbit.importers.builder.functions import divided, minus, plus, times
from signbit.importers.onnx import (
    constants,
    functions,
    layers,
    layout,
    moves,
    pointwise,
    quantizers,
)
from signbit.importers.onnx.call import NodeCall, Ranking, Result, Value, naming
from signbit.importers.onnx.unread import refuse_unread

Converter = Callable[[NodeCall], Result]

# These take an activation as it comes even if it has an integer type.
_PASSIVE: dict[str, Converter] = {
    **dict.fromkeys(constants.RESHAPES, layout.reshape),
    "Cast": pointwise.cast,
    "Dropout": pointwise.identity,
    "Identity": pointwise.identity,
    "Shape": lambda call: constants.shape_of(call, (call.batch, *call.activation().shape)),
    "Transpose": layout.transpose,
}
_QONNX: dict[str, Converter] = {
    "Im2Col": layers.im2col,
    "IntQuant": quantizers.quant,
    "MaxPoolNHWC": layers.pool,
    "MultiThreshold": quantizers.multi_threshold,
    "Quant": quantizers.quant,
    "Trunc": quantizers.quant,
    "XnorPopcountMatMul": layers.xnor_popcount,
}
CONVERTERS: dict[str, Converter] = {
    **_PASSIVE,
    **_QONNX,
    **functions.CONVERTERS,
    **moves.CONVERTERS,
    "Add": partial(pointwise.of_two, plus),
    "ArgMax": layout.ranking,
    "AveragePool": layers.pool,
    "BatchNormalization": pointwise.batch_norm,
    "Clip": pointwise.clip,
    "Concat": layout.concat,
    "Conv": layers.conv,
    "ConvInteger": layers.integer_layer,
    "ConvTranspose": layers.conv_transpose,
    "DequantizeLinear": quantizers.dequantize_linear,
    "Div": partial(pointwise.of_two, divided),
    "Gemm": layers.gemm,
    "GlobalAveragePool": layers.global_pool,
    "GlobalMaxPool": layers.global_pool,
    "LeakyRelu": pointwise.prelu,
    "LogSoftmax": layout.softmax,
    "MatMul": layers.matmul,
    "MatMulInteger": layers.integer_layer,
    "MaxPool": layers.pool,
    "Mul": partial(pointwise.of_two, times),
    "Neg": lambda call: builder.affine(call.activation(), -1),
    "PRelu": pointwise.prelu,
    "Pad": layers.pad,
    "QuantizeLinear": quantizers.quantize_linear,
    "ReduceL1": layers.global_pool,
    "ReduceL2": layers.global_pool,
    "ReduceMax": layers.global_pool,
    "ReduceMean": layers.global_pool,
    "ReduceMin": layers.global_pool,
    "ReduceSum": layers.global_pool,
    "Relu": lambda call: builder.clamp(call.activation(), 0),
    "Round": quantizers.round_,
    "Softmax": layout.softmax,
    "Sub": partial(pointwise.of_two, minus),
    "Sum": partial(pointwise.of_two, plus),
    "TopK": layout.ranking,
}

_OTHER_DOMAINS = {
    CHANNELS_LAST_DOMAIN: ("BatchNormalization", "Conv", "MaxPool"),
    "com.microsoft": ("DequantizeLinear", "QuantizeLinear"),  # for 4 bits before opset 21
}
_TAKE_INTEGERS = ("Clip", "ConvInteger", "DequantizeLinear", "MatMulInteger")
_UNSUPPORTED = "signbit cannot run this op. Remove it, or see docs/onnx.md for what is supported"
_NO_FEW_VALUES = (
    "signbit runs this op only in a chain from one activation that ends in 256 values or fewer"
)


def convert(call: NodeCall) -> Result:
    """A node's result: a constant if it can be folded, else an activation in the graph."""
    op_type, domain = call.node.op_type, call.node.domain
    require(op_type in {*CONVERTERS, *constants.POINTWISE, *constants.OTHERS}, _UNSUPPORTED)
    usual = QONNX_DOMAINS if op_type in {*_QONNX, "BipolarQuant"} else ("", "ai.onnx")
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


def _result(call: NodeCall) -> Result:
    op_type = call.node.op_type
    if all(value is None or isinstance(value, np.ndarray) for value in call.inputs):
        return constants.evaluate(call)
    require(
        not any(isinstance(value, Ranking) for value in call.inputs),
        "it reads a TopK or ArgMax, which can only end the model",
    )
    is_plain = [
        isinstance(x, np.ndarray | formulas.Formula | None)
        or (isinstance(x, Activation) and not x.is_integer)
        for x in call.inputs
    ]
    if op_type in constants.POINTWISE and all(is_plain):
        return _formula(call)
    inputs: list[Value | None] = [
        formulas.realized(x) if isinstance(x, formulas.Formula) else x for x in call.inputs
    ]
    return _converted(replace(call, inputs=inputs))


def _formula(call: NodeCall) -> Value:
    """A pointwise node, with its arithmetic for the builder to probe."""
    places = [index for index, x in enumerate(call.inputs) if isinstance(x, formulas.Value)]
    operands = [x for x in call.inputs if isinstance(x, formulas.Value)]
    # An exporter may have expanded a constant over its batch.
    inputs = [
        compact(x) if isinstance(x, np.ndarray) and x.ndim > 1 and len(x) == call.batch else x
        for x in call.inputs
    ]

    def given(values: Sequence[Value]) -> NodeCall:
        by_place = dict(zip(places, values, strict=True))
        return replace(call, inputs=[by_place.get(index, x) for index, x in enumerate(inputs)])

    def function(*arrays: np.ndarray) -> np.ndarray:
        with naming(call.node):
            return np.asarray(constants.POINTWISE[call.node.op_type](given(arrays)))

    def convert(*activations: Activation) -> Activation:
        with naming(call.node):
            result = _converted(given(activations))
        assert isinstance(result, Activation)
        return result

    result = formulas.pointwise(
        operands, [x for x in inputs if isinstance(x, np.ndarray)], function, convert
    )
    if isinstance(result, Activation):
        return result
    if result.is_pending:  # a trial reads its attributes, and refuses what is malformed
        function(*[np.zeros((), np.float32)] * len(places))
    elif formulas.realized(result).is_integer:  # probes would not have its type
        return formulas.realized(result)
    return result


def _converted(call: NodeCall) -> Result:
    op_type = call.node.op_type
    require(
        op_type in CONVERTERS, _NO_FEW_VALUES if op_type in constants.POINTWISE else _UNSUPPORTED
    )
    require(
        op_type in (*_PASSIVE, *_TAKE_INTEGERS)
        or not any(isinstance(x, Activation) and x.is_integer for x in call.inputs),
        "it computes in an integer type. Cast its input to float32 first",
    )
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
