"""Which axis of an array is which."""

import math

import numpy as np

from signbit.errors import SignbitError

_IMAGE_CHANNELS = range(1, 5)


def natural_shape(sample: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """The channels-first shape of a sample about which nothing else is known."""
    match sample:
        case (height, width) if min(sample) >= 16 and (dtype == np.uint8 or height == width):
            return (1, height, width)
        case (steps, channels) if channels < steps:
            return (channels, steps)
        case (height, width, channels) if channels < height and height not in _IMAGE_CHANNELS:
            return (channels, height, width) if channels in _IMAGE_CHANNELS else sample
    return sample


def fitted(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A batch with samples of `shape`, if moving the channels or flattening one plane gives it."""
    sample = x.shape[1:]
    if x.ndim > 1:
        for candidate in (x, np.moveaxis(x, -1, 1), np.moveaxis(x, 1, -1)):
            if candidate.shape[1:] == shape:
                return candidate
    have, want = _squeezed(sample), _squeezed(shape)
    # With several channels, a flat sample could be in either order.
    is_flat_plane = math.prod(have) == math.prod(want) and {len(have), len(want)} == {1, 2}
    if have == want or is_flat_plane:
        return x.reshape(len(x), *shape)
    raise SignbitError(f"the data's samples have shape {sample}, but the model takes {shape}.")


def image_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The channels, height and width of the image that fills an input of `shape`."""
    match shape:
        case (1 | 3 as channels, height, width) | (height, width, 1 | 3 as channels):
            return channels, height, width
        case (height, width) if min(shape) >= 16:
            return 1, height, width
        case (size,) if size >= 16**2 and math.isqrt(size) ** 2 == size:
            return 1, math.isqrt(size), math.isqrt(size)
    raise SignbitError(f"the model takes samples of shape {shape}, which are not images.")


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)
