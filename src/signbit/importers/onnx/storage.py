"""The bytes of an ONNX file and of its external data."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from signbit.errors import SignbitError, require
from signbit.importers.builder.allowance import Allowance
from signbit.sizes import ceil_div

_DTYPES: dict[int, np.dtype] = {
    helper.np_dtype_to_tensor_dtype(dtype): dtype
    for dtype in map(
        np.dtype, ["?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
    )
}
# The bits of the types that are packed several to a byte. Older releases of onnx lack some,
# or read them as bytes, which would lose their range.
_PACKED = {
    code: int(name[-1])
    for name, code in TensorProto.DataType.items()
    if name in ("INT2", "UINT2", "INT4", "UINT4")
    and helper.tensor_dtype_to_np_dtype(code).name == name.lower()
}
_DTYPES |= {code: helper.tensor_dtype_to_np_dtype(code) for code in _PACKED}


def dtype_of(code: int) -> np.dtype:
    """The NumPy type for one of ONNX's."""
    require(code in _DTYPES, f"tensors of type {type_name(code)} are not supported")
    return _DTYPES[code]


def type_name(code: int) -> str:
    """What ONNX calls an element type."""
    return {code: name for name, code in TensorProto.DataType.items()}.get(code, str(code))


class Storage(Allowance):
    """One model's files."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._folder = path.parent.resolve()
        self.admit(path)
        try:
            self.model = onnx.load_model_from_string(path.read_bytes())
        except DecodeError as error:
            raise SignbitError("it is truncated, damaged or not an ONNX file") from error
        require(self.model.graph.node, "it is empty, truncated or not an ONNX file")

    def array(self, tensor: TensorProto) -> np.ndarray:
        """A stored tensor's values."""
        try:
            dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
            density = 8 // _PACKED.get(tensor.data_type, 8)
            self.elements_a_byte = max(self.elements_a_byte, density)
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
        self.admit(path)
        self.reserve(shape)
        bits = _PACKED.get(tensor.data_type, 8 * dtype.itemsize)
        offset, size = int(entries.get("offset", 0)), ceil_div(math.prod(shape) * bits, 8)
        require(
            int(entries.get("length", size)) == size
            and 0 <= offset <= self.file_sizes[path] - size,
            f"its data file {str(location)!r} is truncated, or belongs to another model",
        )
        data = np.fromfile(path, np.uint8, size, offset=offset).tobytes()
        inline = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data)
        return numpy_helper.to_array(inline)
