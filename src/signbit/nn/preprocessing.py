"""Fixed steps ahead of a first layer, which freeze with it, so that the model takes raw pixels."""

from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from signbit.errors import require

# A whitening filter's largest weight. Whole weights of this size are exact in a GPU's TF32 too.
_WEIGHT_REACH = 2047
_PATCHES = 2**15  # about so many give the covariance
_LEAST_VARIANCE = 1.0  # of pixels from 0 to 255. It keeps a blank image's noise small.


class Whiten(torch.nn.Module):
    """ZCA whitening of images, as a convolution with whole weights and no gradient.

    >>> whiten = Whiten.fit(x_train)

    The rows of a whole image's ZCA matrix are almost one small filter, moved about. This is that
    filter, so its size does not grow with the image. Its result has no particular scale.
    """

    weight: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)

    @classmethod
    def fit(cls, x: ArrayLike, floor: float = 1e-3, size: int = 7) -> Self:
        """The filter that whitens the centres of patches of `size` in images (N, C, H, W).

        `floor` times the pixels' variance is added to that of each principal component, so that
        the faintest, which are mostly noise, are not raised as high as the rest.
        """
        x = np.asarray(x)
        require(x.ndim == 4 and x.size, f"images must have shape (N, C, H, W), not {x.shape}.")
        require(floor > 0 and size % 2, f"floor must be above 0 and size odd, not {floor}, {size}.")
        channels, reach = x.shape[1], size // 2
        random = np.random.default_rng(0)
        images, rows, columns = (
            random.integers(x.shape[axis], size=_PATCHES) for axis in (0, 2, 3)
        )
        bordered = np.pad(x, [(0, 0), (0, 0), (reach, reach), (reach, reach)], "edge")
        windows = np.lib.stride_tricks.sliding_window_view(bordered, (size, size), (2, 3))
        covariance = np.cov(windows[images, :, rows, columns].reshape(_PATCHES, -1), rowvar=False)
        variances, components = np.linalg.eigh(np.atleast_2d(covariance))
        gains = (variances.clip(0) + (floor * variances.mean() or 1)) ** -0.5
        zca = ((components * gains) @ components.T).reshape(2 * (channels, size, size))
        filters = zca[:, reach, reach]
        return cls(torch.from_numpy(filters * (_WEIGHT_REACH / abs(filters).max())).round().float())

    def forward(self, x: Tensor) -> Tensor:
        """The whitened images. Beyond the border, the edge repeats."""
        with torch.autocast(x.device.type, enabled=False):  # large terms cancel here
            return F.conv2d(_bordered(x.detach(), self.weight.shape[-1]), self.weight)


class NormalizeContrast(torch.nn.Module):
    """Takes the mean from an image's pixels, and divides them by their deviation.

    Both are of the whole image, or with an odd `size`, of the square about each pixel. It is for
    pixels from 0 to 255, and has no gradient.
    """

    def __init__(self, size: int | None = None) -> None:
        super().__init__()
        require(size is None or (size > 0 and size % 2), f"size must be odd, not {size}.")
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        """The normalised images."""
        centred = x.detach() - self._mean(x.detach())
        return centred * (self._mean(centred * centred) + _LEAST_VARIANCE).rsqrt()

    def _mean(self, x: Tensor) -> Tensor:
        grey = x.mean(1, keepdim=True)
        if self.size is None:
            return grey.mean((2, 3), keepdim=True)
        return F.avg_pool2d(_bordered(grey, self.size), self.size, stride=1)


def _bordered(x: Tensor, size: int) -> Tensor:
    return F.pad(x, [size // 2] * 4, "replicate")
