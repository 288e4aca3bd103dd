"""From an image file to 8-bit pixels, by the same steps in training and afterwards."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from signbit.errors import SignbitError, needs_extra, require
from signbit.files import reading

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
MAX_PIXELS = 80_000_000
_USUAL_BITS = (8, 12, 16)
_FAINT = 200  # ink that is at least this light in every colour hardly shows on white


def read_image(
    path: str | os.PathLike[str], shape: tuple[int, int, int], bits: int | None = None
) -> np.ndarray:
    """An image as uint8 of `shape`, (1 or 3, height, width), prepared as for training.

    `bits` is how many bits of a 16-bit image hold its picture.
    """
    return Decoder(bits).read(Path(path), shape)


class Decoder:
    """Reads the images of one data set, whose 16-bit files must all be scaled alike."""

    def __init__(self, bits: int | None) -> None:
        self._bits = bits
        self._found: dict[int, Path] = {}  # the first image of each depth

    @property
    def bits(self) -> int | None:
        """The bits in use, as given or as the 16-bit images so far have shown."""
        return self._bits or next(iter(self._found), None)

    def read(self, path: Path, shape: tuple[int, int, int]) -> np.ndarray:
        channels, height, width = shape
        with opened(path) as image:
            self._check_colour_depth(image)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips at 255
                image = Image.fromarray(self._narrowed(np.asarray(image), path))
            if image.has_transparency_data:
                image = _opaque(image.convert("RGBA"))
            image = image.convert("L" if channels == 1 else "RGB")
            pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        return pixels.reshape(height, width, channels).transpose(2, 0, 1)

    def _narrowed(self, pixels: np.ndarray, path: Path) -> np.ndarray:
        """The top eight of the bits in use."""
        require(
            pixels.dtype.kind != "f" and 0 <= pixels.min() <= pixels.max() < 2**16,
            "its pixels have 32 bits. Save it with 8 or 16",
        )
        needed = int(pixels.max()).bit_length()
        bits = self._bits or next(usual for usual in _USUAL_BITS if usual >= needed)
        require(needed <= bits, f"its pixels reach {pixels.max():,}, past --bits {bits}")
        if needed:  # a black image is the same at any depth
            self._found.setdefault(bits, path)
        for other_bits, other in self._found.copy().items():
            require(
                other_bits == bits or not needed,
                f"its pixels fit {bits} bits, and those of {other} fit {other_bits}. If one is "
                f"just darker, pass --bits {max(bits, other_bits)}",
            )
        return (pixels >> (bits - 8)).astype(np.uint8)

    def _check_colour_depth(self, image: Image.Image) -> None:
        """Of 16-bit colour, Pillow keeps only the high bytes, which may hold next to nothing."""
        stored = str(getattr(image, "tile", ""))
        if self._bits != 16 and any(f"{mode};16" in stored for mode in ("RGB", "RGBA", "LA")):
            require(
                not self._bits and np.asarray(image)[..., :3].max() >= 2 ** (12 - 8),
                "it has 16 bits a colour and uses 12 or fewer. Save it with 8 bits a colour, "
                "or if it is just dark, pass --bits 16",
            )


def _opaque(image: Image.Image) -> Image.Image:
    """The image over white, or over black if it would not show on white."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(on_white).min() < _FAINT or not image.getbbox():
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"it is past the limit of {MAX_PIXELS:,} pixels. Scale it down"
    # Pillow raises almost any type on a damaged file.
    with reading(path, Exception):
        try:
            with _open(path) as image:
                require(image.width * image.height <= MAX_PIXELS, too_large)
                yield image
        except UnidentifiedImageError:
            raise SignbitError(
                f"it is not an image in {', '.join(FORMATS)} or HEIC format"
            ) from None
        except Image.DecompressionBombError:
            raise SignbitError(too_large) from None


def _open(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=FORMATS)
    except UnidentifiedImageError:
        with path.open("rb") as file:
            if file.read(12)[8:] not in _HEIC_BRANDS:
                raise
    with needs_extra("heic", "a HEIC photo"):
        from pillow_heif import HeifImageFile
    return HeifImageFile(path)
