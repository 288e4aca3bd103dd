"""Making a model take a data set's samples: scaling pixels, resizing, and moving channels."""

import numpy as np

from signbit.data.layout import image_shape
from signbit.errors import SignbitError, require
from signbit.graph import INPUT, Draft, Graph, Input, Tensor, ops
from signbit.graph.fold import fold
from signbit.graph.network import only
from signbit.importers.builder.pixels import with_pixels

# The arguments of `with_pixels` for the usual ways to prepare an image.
_IMAGENET = 0, 1, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_RANGES = (0, 1), (-1, 1), (0, 255)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as image files are made grey


def image_of(graph: Graph) -> tuple[int, int, int] | None:
    """The channels, height and width of the image that the model takes, if it takes one."""
    try:
        return None if graph.columns else image_shape(graph.input.shape)
    except SignbitError:
        return None


def scalings(graph: Graph, dtype: np.dtype) -> dict[str, Graph]:
    """The model as it would take this type. Each way is named, if there is a choice."""
    if dtype == np.float32:
        require(
            not graph.input.is_whole,
            "the model takes 8-bit values, and the data has floats. Give it unscaled, as uint8.",
        )
    if dtype == np.float32 or graph.input.is_whole:
        return {"": graph}
    if recorded := only(graph.inputs).pixels:
        return {"": with_pixels(graph, *recorded, 0, 1)}
    found = {}
    if (image := image_of(graph)) and image[0] == 3:
        found["pixels normalised as for ImageNet"] = with_pixels(graph, *_IMAGENET)
    for black, white in _RANGES:
        found[f"pixels scaled from {black} to {white}"] = with_pixels(graph, black, white, 0, 1)
    return found


def taking(graph: Graph, shape: tuple[int, ...]) -> Graph:
    """The model for samples of `shape`, which have their channels first."""
    draft, x = Draft(Input(INPUT, Tensor(shape, graph.input.grid))), INPUT
    for name, op in _conversions(graph, shape).items():
        x = draft.add(name, op, x)
    renamed = draft.include(graph, x)
    return fold(draft.finish(renamed[only(graph.outputs).node]))


def _conversions(graph: Graph, shape: tuple[int, ...]) -> dict[str, ops.Op]:
    wanted, image = graph.input.shape, image_of(graph)
    if shape == wanted:
        return {}
    if shape[::-1] == wanted and len(shape) == 2:
        return {"channels last": ops.Permute((1, 0))}
    if image is None or len(shape) != 3 or shape[0] not in (1, 3):
        raise SignbitError(f"the data's samples have shape {shape}, but the model takes {wanted}.")
    steps: dict[str, ops.Op] = {}
    if shape[0] > image[0]:
        steps["grey"] = ops.Conv(_LUMA.reshape(1, 3, 1, 1))
    if shape[1:] != image[1:]:
        steps["resize"] = ops.Resize(image[1:])
    if steps and graph.input.is_whole:
        steps["round"] = ops.Quantize()
    if shape[0] < image[0]:
        steps["colour"] = ops.Gather(((0, 0, 0), None, None))
    is_last = wanted != image and wanted[-1] == 3
    return steps | {"layout": ops.Permute((1, 2, 0)) if is_last else ops.Reshape(wanted)}
