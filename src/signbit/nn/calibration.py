"""Batch-norm statistics that fit a network's present weights.

Running statistics are averages over earlier weights. A float network hardly moves in that time. In
a binary one, each weight that flips shifts its channel's mean, and so every bit after it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch.nn.modules.batchnorm import _BatchNorm

from signbit.errors import require
from signbit.nn.layers import BinaryLayer
from signbit.nn.quantizers import FixedPoint, Quantizer
from signbit.nn.signs import Sign
from signbit.sizes import ceil_div

_ROUNDING = Sign | Quantizer | FixedPoint


def calibrate_batch_norm(net: torch.nn.Module, samples: ArrayLike, batch: int = 128) -> None:
    """Measure every batch norm's statistics anew. Do so before you evaluate or freeze.

    >>> signbit.nn.calibrate_batch_norm(net, x_train[:1024])

    `samples` are training inputs in random order, of which about `batch` run at a time. Dropout and
    stochastic signs are off, as in evaluation. Nothing but the statistics changes.
    """
    x = samples if isinstance(samples, torch.Tensor) else torch.tensor(samples)
    require(
        x.dim() >= 2 and min(len(x), batch) >= 2,
        f"batch norm needs batches of two samples or more, not of {batch} from {tuple(x.shape)}.",
    )
    require(x.isfinite().all(), "the samples hold NaN or infinity. Replace or drop them.")
    with _measuring(net) as norms, torch.no_grad():
        if not norms:
            return
        seen, statistic = 0, norms[0].running_mean
        for part in x.tensor_split(min(ceil_div(len(x), batch), len(x) // 2)):
            seen += len(part)
            for norm in norms:
                norm.momentum = len(part) / seen  # which makes a plain average
            net(part.to(statistic.device, statistic.dtype, copy=True))


@contextmanager
def _measuring(net: torch.nn.Module) -> Iterator[list[Any]]:
    """Evaluation mode, but for the batch norms that training would move, which it yields."""
    with ExitStack() as undo:

        def change(module: torch.nn.Module, name: str, value: object) -> None:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)

        for module in net.modules():
            undo.callback(setattr, module, "training", module.training)
        norms: list[Any] = [
            module
            for module in net.train().modules()
            if isinstance(module, _BatchNorm) and module.training and module.track_running_stats
        ]
        for module in net.eval().modules():
            # Our own modules take their fast paths only in training mode.
            is_ours = type(module).__module__.startswith("signbit.")
            module.training = is_ours and not isinstance(module, _ROUNDING | _BatchNorm)
            if isinstance(module, BinaryLayer):
                change(module, "input_dropout", 0.0)
        for norm in norms:
            norm.training = True
            change(norm, "momentum", None)
            change(norm, "num_batches_tracked", norm.num_batches_tracked.clone())
        yield norms
