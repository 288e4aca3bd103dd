"""Moving the scaling of pixels into a model that takes floats, so that it takes bytes."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from signbit.errors import SignbitError, require
from signbit.graph import BYTE, INPUT, Draft, Graph, Tensor
from signbit.graph.fold import Oracle, fold
from signbit.graph.network import only
from signbit.importers.builder.activation import Activation
from signbit.importers.builder.arithmetic import affine
from signbit.importers.builder.core import Builder


def with_pixels(
    graph: Graph, black: ArrayLike, white: ArrayLike, mean: ArrayLike, std: ArrayLike
) -> Graph:
    """The graph for bytes that became `black` to `white`, less `mean`, over `std`."""
    port = only(graph.inputs)
    require(not port.tensor.is_whole, "the model takes 8-bit values already, and scales them.")
    given = {"black": black, "white": white, "mean": mean, "std": std}
    black, white, mean, std = (_for_channels(*each, port.tensor.shape) for each in given.items())
    require((std > 0).all(), "std must be positive.")
    with np.errstate(all="ignore"):
        levels = np.moveaxis(np.linspace(black, white, BYTE.levels), 0, -1)
        levels = ((levels - mean[..., None]) / std[..., None]).astype(np.float32)
        require(np.isfinite(levels).all(), "the scaled pixels are too large for float32.")
    require(
        (levels[..., 0] != levels[..., -1]).all(), "black and white must be two distinct numbers."
    )
    scale, offset = (white - black) / BYTE.high / std, (black - mean) / std

    def look_up(x: Activation) -> Oracle:
        _, columns = x.per_channel(*np.moveaxis(levels, -1, 0))
        table, channels = np.stack(columns), np.arange(x.type.channels)
        return lambda values: table[np.ceil(values).clip(0, BYTE.high).astype(np.intp), channels]

    builder = Builder(Tensor(port.tensor.shape, BYTE))
    builder.name = builder.scope = "pixels"
    scaled = affine(Activation.of(builder, INPUT), scale, offset, look_up).in_order()
    scaling, _ = builder.literal(scaled.tensor)
    draft = Draft(replace(port, tensor=scaling.input, pixels=None, is_rescaled=True))
    floats = draft.include(scaling, port.name)[only(scaling.outputs).node]
    renamed = draft.include(graph, floats)
    outputs = (replace(output, node=renamed[output.node]) for output in graph.outputs)
    return fold(draft.finish(*outputs), builder.oracles)


def _for_channels(name: str, given: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """One number, or one for each channel, shaped to broadcast over a sample."""
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise SignbitError(f"{name} must be a number, or a number for each channel.") from None
    require(np.isfinite(values).all(), f"{name} must be finite.")
    ones = (1,) * (len(shape) - 1)
    if values.size == 1:
        return values.reshape(1, *ones)
    first, last = (shape[0], *ones), (*ones, shape[-1])
    fitting = {form for form in (first, last) if values.shape in (form, (max(form),))}
    require(
        fitting,
        f"{name} has {values.size} values, but the model takes samples of shape {shape}. "
        "Give one, or one for each channel.",
    )
    require(
        len(fitting) == 1,
        f"the channels of shape {shape} could be first or last. "
        f"In Python, give {name} the shape {first} or {last}.",
    )
    return values.reshape(fitting.pop())
