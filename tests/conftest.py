import os
from pathlib import Path

import pytest

# ONNX Runtime reports usage over the network unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SHARED = Path(__file__).resolve().parents[2] / "shared"
# The tests' processes share compiled code with each other, and not with the user.
os.environ["SIGNBIT_CACHE"] = str(Path(__file__).resolve().parents[1] / "build" / "test-cache")


@pytest.fixture(scope="session")
def missing():
    """Skip a test for want of a named tool or file. Under SIGNBIT_TEST_ALL=1 it fails instead."""

    def report(what):
        (pytest.fail if os.environ.get("SIGNBIT_TEST_ALL") else pytest.skip)(f"{what} is missing")

    return report


@pytest.fixture(scope="session")
def shared():
    """The folder of data sets and other tools' models that may lie beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("../shared is missing")
    return SHARED


@pytest.fixture(scope="session")
def cuda():
    """The GPU, for tests marked `gpu`. Few machines have one, so its absence is always a skip."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("a CUDA GPU is missing")
    return torch.device("cuda", torch.cuda.current_device())


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder, and return its status, output and errors."""
    from signbit.cli import main  # a machine that runs only the GPU tests may lack typer

    monkeypatch.chdir(tmp_path)

    def command(line, *more):
        with pytest.raises(SystemExit) as end:
            main([*line.split(), *map(str, more)])
        return end.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def imported(tmp_path):
    """Save an ONNX model and read it as a graph."""
    import signbit.onnx

    def read(model):
        path = tmp_path / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return signbit.onnx.read(path)

    return read
