import device_graphs
import pytest
from toolchains import TOOLCHAINS


@pytest.fixture
def toolchain(missing):
    """A toolchain by name, if it is installed."""
    return lambda name: TOOLCHAINS[name].require(missing)


@pytest.fixture(scope="session")
def mnist_model(missing):
    if not device_graphs.MNIST.exists():
        missing(device_graphs.MNIST)
    return device_graphs.MNIST
