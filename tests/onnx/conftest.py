import pytest

import signbit.onnx


@pytest.fixture
def imported(tmp_path):
    """Save an ONNX model and read it as a graph."""

    def read(model):
        path = tmp_path / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return signbit.onnx.read(path)

    return read
