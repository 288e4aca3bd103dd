"""Codes of 1 to 8 bits laid end to end, lowest bit first, as files and kernels hold them."""

import numpy as np


def pack_codes(codes: np.ndarray, bits: int) -> np.ndarray:
    """All the codes, in row-major order, as bytes."""
    if bits > 1:
        codes = np.unpackbits(codes.reshape(-1, 1), axis=1, count=bits, bitorder="little")
    return np.packbits(codes, bitorder="little")


def unpack_codes(packed: np.ndarray, count: int, bits: int) -> np.ndarray:
    """The first `count` codes: booleans if they have one bit, else uint8."""
    digits = np.unpackbits(packed, count=count * bits, bitorder="little")
    if bits == 1:
        return digits.view(np.bool_)
    return np.packbits(digits.reshape(count, bits), axis=1, bitorder="little").ravel()
