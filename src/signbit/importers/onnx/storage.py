"""The bytes of an ONNX file and of its external data, and how far they may grow once read."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from signbit.errors import SignbitError, require
from signbit.graph import limits

# One array may have this many elements, plus one for each byte read. All together may have
# `_COPIES` times that, which lets float32 weights pass through some thirty nodes.
_FREE_ELEMENTS = 2**20
_COPIES = 8

_DTYPES: dict[int, np.dtype] = {
    helper.np_dtype_to_tensor_dtype(dtype): dtype
    for dtype in map(
        np.dtype, ["?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
    )
}


def dtype_of(code: int) -> np.dtype:
    """The NumPy type for one of ONNX's."""
    require(code in _DTYPES, f"tensors of type {type_name(code)} are not supported")
    return _DTYPES[code]


def type_name(code: int) -> str:
    """What ONNX calls an element type."""
    return {code: name for name, code in TensorProto.DataType.items()}.get(code, str(code))


class Storage:
    """One model's files. It keeps a small file from unpacking into huge arrays."""

    def __init__(self, path: Path) -> None:
        self._folder = path.parent.resolve()
        self._file_sizes: dict[Path, int] = {}
        self._reserved = 0
        self._admit(path)
        try:
            self.model = onnx.load_model_from_string(path.read_bytes())
        except DecodeError as error:
            raise SignbitError("it is truncated, damaged or not an ONNX file") from error
        require(self.model.graph.node, "it is empty, truncated or not an ONNX file")

    def reserve(self, shape: Sequence[int]) -> None:
        """Refuse an array that is out of proportion to the files, before it is made."""
        require(min(shape, default=0) >= 0, f"shape {tuple(shape)!r:.80} is negative")
        size = math.prod(max(1, int(length)) for length in shape[:64])
        largest = _FREE_ELEMENTS + sum(self._file_sizes.values())
        self._reserved += size
        require(
            size <= largest and self._reserved <= _COPIES * largest,
            f"an array of shape {tuple(shape)!r:.80} takes the model past the limit on memory "
            "for a file of its size",
        )

    def array(self, tensor: TensorProto) -> np.ndarray:
        """A stored tensor's values."""
        try:
            dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._external(tensor, dtype, shape)
            self.reserve(shape)
            return numpy_helper.to_array(tensor)
        except (SignbitError, ValueError) as error:
            raise SignbitError(f"tensor {tensor.name!r}: {error}") from None

    def _external(self, tensor: TensorProto, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = Path(str(entries.get("location", "")))
        path = Path(os.path.realpath(self._folder / location))
        require(
            not location.anchor and ".." not in location.parts and self._folder in path.parents,
            f"its data file {str(location)!r} lies outside the model's folder, or is a link out "
            "of it. Save the model again with its data beside it",
        )
        require(path.exists(), f"its data file {str(location)!r} is missing. Put it by the model")
        self._admit(path)
        self.reserve(shape)
        count = math.prod(shape)
        offset, size = int(entries.get("offset", 0)), count * dtype.itemsize
        require(
            int(entries.get("length", size)) == size
            and 0 <= offset <= self._file_sizes[path] - size,
            f"its data file {str(location)!r} is truncated, or belongs to another model",
        )
        values = np.fromfile(path, dtype.newbyteorder("<"), count, offset=offset)
        return values.astype(dtype, copy=False).reshape(shape)

    def _admit(self, path: Path) -> None:
        self._file_sizes[path] = path.stat().st_size
        require(path.is_file(), f"{path.name!r} is not a file")
        limits.require_within(sum(self._file_sizes.values()), limits.MAX_FILE_BYTES, "bytes")
