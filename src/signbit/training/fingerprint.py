"""Short descriptions that tell whether a checkpoint belongs with some data or some network."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from signbit.data import Dataset
from signbit.training.thawing import Thawed


def describe(dataset: Dataset) -> dict[str, Any]:
    """What a network's input and scores mean."""
    return {
        "samples' shape": dataset.train.x.shape[1:],
        "samples' type": str(dataset.train.x.dtype),
        "class names": tuple(map(str, dataset.classes)),
        "column names": tuple(map(str, dataset.columns)),
    }


def shapes(weights: Mapping[str, torch.Tensor]) -> dict[str, tuple[int, ...]]:
    """The layout of a `state_dict`."""
    return {name: tuple(tensor.shape) for name, tensor in weights.items()}


def fingerprint(
    dataset: Dataset, net: torch.nn.Module, teacher: torch.nn.Module | None
) -> dict[str, Any]:
    """All that a run depends on besides its recipe, by the name that a message would give it."""
    splits = [split for split in (dataset.train, dataset.validation) if split is not None]
    taught = [] if teacher is None else [*teacher.state_dict().values(), *_constants(teacher)]
    network: dict[str, Any] = shapes(net.state_dict())
    if constants := _constants(net):
        network["constants"] = _tensors_checksum(constants)
    return describe(dataset) | {
        "training data": _checksum(array for split in splits for array in (split.x, split.y)),
        "network": network,
        "teacher": _tensors_checksum(taught),
    }


def _constants(net: torch.nn.Module) -> list[torch.Tensor]:
    """What a thawed network takes from its model's file, and not from a checkpoint."""
    return net.constants() if isinstance(net, Thawed) else []


def _tensors_checksum(tensors: Iterable[torch.Tensor]) -> int:
    return _checksum(tensor.float().numpy(force=True) for tensor in tensors)


def _checksum(arrays: Iterable[np.ndarray]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum
