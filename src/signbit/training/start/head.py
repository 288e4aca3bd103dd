"""A model's head: its last layer with weights, and all that follows."""

from dataclasses import dataclass

import numpy as np
import torch

from signbit.api import Model
from signbit.data import Split
from signbit.errors import require
from signbit.graph import Draft, Graph, Grid, Window, ops
from signbit.graph.network import only
from signbit.nn.quantizers import weight_levels
from signbit.training.tasks import Task
from signbit.training.thawing import learning_layers

# The penalties that ridge regression tries, in units of a centred sample's mean squared length.
_PENALTIES = np.logspace(-2, 3, 11)
_MARGIN = 3  # scores of plus and minus this leave little cross-entropy


@dataclass(frozen=True, eq=False)
class Fitted:
    """A graph with scores before any softmax, and how it does on samples that it has not seen."""

    graph: Graph
    error: float
    loss: float  # finer than the error, but only compares heads of one kind


def old_head(graph: Graph, data: Split, task: Task) -> Fitted:
    draft, x = Draft.of(graph), only(graph.outputs).node
    while x in draft.nodes and isinstance(draft.nodes[x].op, ops.Softmax | ops.Reshape):
        (x,) = draft.nodes[x].inputs
    if len(draft.tensors[x].shape) > 1:
        x = draft.add("scores", ops.Reshape((draft.tensors[x].size,)), x)
    graph = draft.finish(x)
    error = task.error(Model(graph)(data.x), data.y)
    return Fitted(graph, error, error)


def new_head(graph: Graph, data: Split, task: Task, is_real: bool) -> Fitted:
    """A dense layer that is fitted to the features. A random one's gradients would spoil those.

    Its weights have the width of the old head's, unless it `is_real`.
    """
    layers = learning_layers(graph)
    require(len(layers) > 1, "the model has only one layer, which leaves no features for a head.")
    draft, old = Draft.of(graph), layers[-1]
    assert isinstance(old.op, ops.Conv)
    (x,) = old.inputs
    if graph.tensors[old.name].plane != (1, 1):  # it scored each position
        x = draft.add("head.average", ops.AvgPool(Window(graph.tensors[x].plane)), x)
    if len(draft.tensors[x].shape) > 1:
        x = draft.add("head.flatten", ops.Reshape((draft.tensors[x].size,)), x)
    features = Model(draft.finish(x))(data.x).astype(np.float64)
    require(np.isfinite(features).all(), "the model's features of this data are not finite.")
    is_class = data.y.ndim == 1
    targets = _MARGIN * (2 * np.eye(task.outputs)[data.y] - 1) if is_class else data.y
    weights, unseen = _ridge(features, targets)
    conv = _dense(weights, None if is_real else old.op.grid)
    scaling = _lines(features @ conv.values()[..., 0, 0].T, targets)
    x = draft.add("head.scale", scaling, draft.add("head", conv, x))
    loss = float(np.square(unseen - targets).mean())
    return Fitted(draft.finish(x), task.error(unseen, data.y), loss)


def _lines(sums: np.ndarray, targets: np.ndarray) -> ops.Affine:
    """The line through each output's sums that comes nearest to its targets."""
    covariances, variances = ((sums - sums.mean(0)) * targets).mean(0), sums.var(0)
    scales = covariances / np.where(variances > 0, variances, 1)
    offsets = targets.mean(0) - scales * sums.mean(0)
    return ops.Affine(scales.astype(np.float32), offsets.astype(np.float32), learned=True)


def _ridge(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of weights for each target, and each sample's prediction by a fit to all the others.

    The penalty is the one that makes those predictions best. They have a closed form.
    """
    x, y = features - features.mean(0), targets - targets.mean(0)
    values, vectors = np.linalg.eigh(x @ x.T)
    projected, variance = vectors.T @ y, max(values.mean(), np.finfo(np.float32).tiny)

    def residuals(penalty: float) -> np.ndarray:
        kept = values / (values + penalty)
        leverage = np.square(vectors) @ kept + 1 / len(x)
        return (y - vectors @ (kept[:, None] * projected)) / (1 - leverage[:, None])

    penalty = min(_PENALTIES * variance, key=lambda each: np.square(residuals(each)).sum())
    return (vectors @ (projected / (values + penalty)[:, None])).T @ x, targets - residuals(penalty)


def _dense(weights: np.ndarray, grid: Grid | None) -> ops.Conv:
    """The layer on `grid` that comes nearest to these weights, but for a scale on each output."""
    filters = weights[..., None, None]
    if grid is None:
        return ops.Conv(filters.astype(np.float32))
    levels = weight_levels(torch.from_numpy(filters), grid).numpy()
    return ops.Conv(((levels - grid.low) / grid.step).astype(np.uint8), grid=grid)
