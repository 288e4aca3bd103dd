"""Readers of data sets, described in docs/data.md. They return NumPy arrays."""

from signbit.data.dataset import Dataset, Split
from signbit.data.options import ReadOptions
from signbit.data.pixels import read_image
from signbit.data.recordings import read_sound
from signbit.data.sources import official, read

__all__ = ["Dataset", "ReadOptions", "Split", "official", "read", "read_image", "read_sound"]
