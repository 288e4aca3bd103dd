"""Ready networks. Each takes pixel values from 0 to 255, as floats, and returns class scores."""

from signbit.models.binarynet import convnet, mlp
from signbit.models.bireal import birealnet
from signbit.models.resnet import resnet
from signbit.nn import float_twin

__all__ = ["birealnet", "convnet", "float_twin", "mlp", "resnet"]
