import device_graphs
import pytest
from toolchains import TOOLCHAINS

from signbit.cli import main


@pytest.fixture
def toolchain(missing):
    """A toolchain by name, if it is installed."""
    return lambda name: TOOLCHAINS[name].require(missing)


@pytest.fixture(scope="session")
def mnist_model(missing):
    if not device_graphs.MNIST.exists():
        missing(device_graphs.MNIST)
    return device_graphs.MNIST


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder, and return its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def command(line, *more):
        with pytest.raises(SystemExit) as end:
            main([*line.split(), *map(str, more)])
        return end.value.code, *capsys.readouterr()

    return command
