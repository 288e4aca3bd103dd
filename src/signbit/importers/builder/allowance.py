"""How far a model's files may grow once read."""

import math
from collections.abc import Sequence
from pathlib import Path

from signbit.errors import require
from signbit.graph import limits

# One array may have this many elements, plus as many as the bytes read could hold. All together
# may have `_COPIES` times that, which lets float32 weights pass through some thirty nodes.
_FREE_ELEMENTS = 2**20
_COPIES = 8


class Allowance:
    """Keeps small files from unpacking into huge arrays."""

    def __init__(self, elements_a_byte: int = 1) -> None:
        self.elements_a_byte = elements_a_byte
        self.file_sizes: dict[Path, int] = {}
        self._reserved = 0

    def admit(self, path: Path) -> None:
        """Count a file, before it is read."""
        self.file_sizes[path] = path.stat().st_size
        require(path.is_file(), f"{path.name!r} is not a file")
        limits.require_within(sum(self.file_sizes.values()), limits.MAX_FILE_BYTES, "bytes")

    def reserve(self, shape: Sequence[int]) -> None:
        """Refuse an array that is out of proportion to the files, before it is made."""
        require(min(shape, default=0) >= 0, f"shape {tuple(shape)!r:.80} is negative")
        size = math.prod(max(1, int(length)) for length in shape[:64])
        largest = _FREE_ELEMENTS + self.elements_a_byte * sum(self.file_sizes.values())
        self._reserved += size
        require(
            size <= largest and self._reserved <= _COPIES * largest,
            f"an array of shape {tuple(shape)!r:.80} takes the model past the limit on memory "
            "for a file of its size",
        )
