"""Checking a user's batch against the input that a model takes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from signbit.errors import SignbitError, require
from signbit.graph.tensor import Tensor

NOT_FINITE = "input holds NaN or infinity, or a value too large for float32. Replace or drop it."
NOT_BYTES = (
    "this model takes whole numbers from 0 to 255, but the input holds {}. "
    "Pass raw 8-bit values: any scaling is inside the model."
)


def dtype_of(input: Tensor) -> np.dtype:
    return np.dtype(np.uint8 if input.is_whole else np.float32)


def random_batch(input: Tensor, samples: int, seed: int = 0) -> np.ndarray:
    """Uniform bytes, or normal floats."""
    random, shape = np.random.default_rng(seed), (samples, *input.shape)
    if input.is_whole:
        return random.integers(256, size=shape, dtype=np.uint8)
    return random.standard_normal(shape, np.float32)


def as_batch(x: ArrayLike, input: Tensor) -> np.ndarray:
    """`x` as an array of numbers with the right shape, not yet converted or copied."""
    array = as_numbers(x)
    check_shape(array.shape, input)
    return array


def as_numbers(x: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(x)
    except (ValueError, TypeError, RuntimeError) as error:
        raise SignbitError(f"input is not an array of numbers: {error}") from error
    require(array.dtype.kind in "buif", f"input must hold real numbers, not {array.dtype}.")
    return array


def check_count(given: Sequence[object], inputs: Sequence[Tensor]) -> None:
    if len(given) != len(inputs):
        raise SignbitError(f"the model takes {len(inputs)} inputs, not {len(given)}.")


def batch_size(batches: Sequence[Any]) -> int:
    """The number of samples, which is the same for every input."""
    first, *others = lengths = [batch.shape[0] for batch in batches]
    if any(length != first for length in others):
        raise SignbitError(f"the inputs have different numbers of samples: {lengths}.")
    return int(first)


def check_shape(shape: tuple[int, ...], input: Tensor) -> None:
    if shape[1:] == input.shape:
        return
    advice = ""
    if shape == input.shape:
        advice = " Pass x[None] for a single sample."
    elif np.prod(shape[1:]) == input.size:
        advice = f" Pass x.reshape{(-1, *input.shape)}."
        if len(shape) == len(input.shape) + 1:
            for axes in itertools.permutations(range(1, len(shape))):
                if tuple(shape[axis] for axis in axes) == input.shape:
                    advice = f" Pass x.transpose{(0, *axes)}."
                    break
    wanted = ", ".join(map(str, input.shape))
    raise SignbitError(f"input has shape {shape} but the model takes (N, {wanted}).{advice}")


def converted(batch: np.ndarray, input: Tensor) -> np.ndarray:
    """A batch as contiguous uint8 or float32, refused if that would change what it means."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.require(batch, dtype_of(input), ["C", "A"])
    if not input.is_whole:
        require(np.isfinite(result).all(), NOT_FINITE)
    elif batch.dtype != np.uint8 and (changed := result != batch).any():
        raise SignbitError(NOT_BYTES.format(batch[changed][0]))
    return result
