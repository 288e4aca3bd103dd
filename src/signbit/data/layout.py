"""Which axis of an array is which."""

import math

import numpy as np

from signbit.errors import SignbitError, require

_MOST_COLOURS = 4
_SMALLEST_IMAGE = 16  # its side, where nothing says that the data is images


def channels_first(x: np.ndarray, layout: str) -> np.ndarray:
    """A view of `x`, whose axes are named by `layout`, as (N, C, H, W) or (N, C, L)."""
    require(x.ndim == len(layout), f"its shape is {x.shape}, which is not {layout}")
    return np.moveaxis(x, layout.index("C"), 1) if "C" in layout else x[:, None]


def usual_layout(x: np.ndarray, kind: str) -> str | None:
    """The axes of an array of "images" or "series", or None if it is to stay as it is."""
    match x.shape[1:]:
        case (_,) if kind == "series":
            return "NL"
        case (_, _) if kind == "images" or (not kind and _looks_like_images(x)):
            return "NHW"
        case (first, last):
            layouts = ("NCL", "NLC")
        case (first, middle, last):
            layouts = ("NCHW", "NHWC")
            if min(first, last) > _MOST_COLOURS and (first == middle) != (middle == last):
                return "NHWC" if first == middle else "NCHW"  # square, with many channels
        case _:
            return None
    require(
        first != last or first == 1 or not kind,
        f"its shape is {x.shape}, so the channels could be first or last. "
        f"Pass --layout {' or '.join(layouts)}",
    )
    return layouts[0] if first <= last else layouts[1]


def _looks_like_images(x: np.ndarray) -> bool:
    _, height, width = x.shape
    return min(height, width) >= _SMALLEST_IMAGE and (x.dtype == np.uint8 or height == width)


def as_pixels(x: np.ndarray) -> np.ndarray:
    """A boolean image in black and white. Any other is returned as it is."""
    return x * np.uint8(255) if x.dtype == np.bool_ else x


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
        case (height, width) if min(shape) >= _SMALLEST_IMAGE:
            return 1, height, width
        case (size,) if size >= _SMALLEST_IMAGE**2 and math.isqrt(size) ** 2 == size:
            return 1, math.isqrt(size), math.isqrt(size)
    raise SignbitError(f"the model takes samples of shape {shape}, which are not images.")


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)
