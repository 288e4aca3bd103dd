"""Random changes to a whole batch at once, on its own device and with no wait for the host.

Batches have shape (N, channels, *positions). Each sample gets its own draw.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from signbit.errors import require
from signbit.training.recipes import Recipe


def check_augmentation(recipe: Recipe, shape: tuple[int, ...]) -> None:
    """Refuse changes that make no sense for samples of this shape."""
    for names, rank, kind in (
        (("crop", "flip", "gain", "erase"), 2, "images or series"),
        (("rotate", "zoom"), 3, "images"),
    ):
        for name in names:
            require(
                len(shape) >= rank or not getattr(recipe, name),
                f"the setting {name} needs {kind}, but a sample has shape {shape}. "
                "Choose another recipe, or switch the setting off.",
            )


def augment(x: Tensor, recipe: Recipe) -> Tensor:
    """A batch, uint8 or float32, after the changes that the recipe asks for."""
    if recipe.rotate or recipe.zoom:
        x = warp(x, recipe.rotate, recipe.zoom)
    if recipe.crop:
        x = crop(x, recipe.crop)
    if recipe.flip:
        x = flip(x)
    if recipe.gain:
        x = amplify(x, recipe.gain)
    if recipe.erase:
        x = erase(x, recipe.erase)
    return x


def crop(x: Tensor, reach: int) -> Tensor:
    """Move each sample by up to `reach` positions along each axis, repeating its edge."""
    for axis in range(2, x.dim()):
        sources = _positions(x, axis) + _draw(x, -reach, reach + 1)
        x = x.gather(axis, sources.clamp_(0, x.shape[axis] - 1).expand_as(x))
    return x


def flip(x: Tensor) -> Tensor:
    """Mirror half of the samples along their last axis."""
    return torch.where(_draw(x, 0, 2) == 1, x.flip(-1), x)


def amplify(x: Tensor, gain: float) -> Tensor:
    """Multiply each channel's swings about its mean by 1 - `gain` to 1 + `gain`."""
    means = _channel_means(x)
    return _like(means + (x - means) * (1 + gain * (2 * torch.rand_like(means) - 1)), x)


def erase(x: Tensor, size: int) -> Tensor:
    """Fill a box with sides of `size`, which may overhang the edge, with each channel's mean."""
    inside = torch.ones((), dtype=torch.bool, device=x.device)
    for axis in range(2, x.dim()):
        offsets = _positions(x, axis) - _draw(x, 0, x.shape[axis]) + size // 2
        inside = inside & (offsets >= 0) & (offsets < size)
    return torch.where(inside, _like(_channel_means(x), x), x)


def warp(x: Tensor, degrees: float, zoom: float) -> Tensor:
    """Turn each image by up to `degrees` either way, and scale it by 1 - `zoom` to 1 + `zoom`."""
    turn, growth = torch.rand(2, len(x), device=x.device) * 2 - 1
    angle, scale = turn * math.radians(degrees), 1 + growth * zoom
    cos, sin, zero = angle.cos() / scale, angle.sin() / scale, torch.zeros_like(angle)
    aspect = x.shape[2] / x.shape[3]  # the grid runs from -1 to 1 along both sides
    matrices = torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero], 1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(x.shape), align_corners=False)
    warped = functional.grid_sample(x.float(), grid, padding_mode="border", align_corners=False)
    return _like(warped, x)


def _channel_means(x: Tensor) -> Tensor:
    return x.float().mean(tuple(range(2, x.dim())), keepdim=True)


def _like(values: Tensor, x: Tensor) -> Tensor:
    """Floats in the batch's type. Pixels stay whole, so that the first layer's sums stay exact."""
    return values if x.is_floating_point() else values.round().clamp_(0, 255).to(x.dtype)


def _draw(x: Tensor, low: int, high: int) -> Tensor:
    """A whole number for each sample, shaped to broadcast against the batch."""
    return torch.randint(low, high, (len(x), *[1] * (x.dim() - 1)), device=x.device)


def _positions(x: Tensor, axis: int) -> Tensor:
    """The indices along one axis, shaped to broadcast against the batch."""
    return torch.arange(x.shape[axis], device=x.device).view(-1, *[1] * (x.dim() - 1 - axis))
