"""Checking a user's batch against the input that a model takes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from signbit.errors import SignbitError, require
from signbit.graph.grid import BYTE, INT16, Grid
from signbit.graph.tensor import Tensor

NOT_FINITE = "input holds NaN or infinity, or a value too large for float32. Replace or drop it."
# What a port can hold, by its grid.
DTYPES: dict[Grid | None, np.dtype] = {
    BYTE: np.dtype(np.uint8),
    INT16: np.dtype(np.int16),
    None: np.dtype(np.float32),
}


def dtype_of(input: Tensor) -> np.dtype:
    return DTYPES[input.grid]


def grid_of(dtype: str) -> Grid | None:
    """That of a port of whole numbers, by the name of their type."""
    return next((grid for grid, each in DTYPES.items() if each.name == dtype), None)


def values_of(input: Tensor) -> str:
    """What an input takes, in words."""
    grid = input.grid
    return f"whole numbers from {grid.low} to {grid.high}" if grid else "finite numbers"


def not_held(input: Tensor, value: object) -> SignbitError:
    return SignbitError(
        f"this model takes {values_of(input)}, but the input holds {value}. "
        f"Pass raw {8 * dtype_of(input).itemsize}-bit values: any scaling is inside the model."
    )


def random_batch(input: Tensor, samples: int, seed: int = 0) -> np.ndarray:
    """Uniform whole numbers, or normal floats."""
    random, shape = np.random.default_rng(seed), (samples, *input.shape)
    if grid := input.grid:
        return random.integers(grid.low, grid.high + 1, shape, dtype_of(input))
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
    """A batch as a contiguous array of the input's type, refused if that would change it."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.require(batch, dtype_of(input), ["C", "A"])
    if not input.is_whole:
        require(np.isfinite(result).all(), NOT_FINITE)
    elif batch.dtype != result.dtype and (changed := result != batch).any():
        raise not_held(input, batch[changed][0])
    return result
