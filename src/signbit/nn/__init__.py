"""PyTorch layers whose weights and activations are +1 or -1, or a few bits. Torch's mix in."""

from signbit.nn.backend import plain_pytorch
from signbit.nn.block import BinaryBlock
from signbit.nn.calibration import calibrate_batch_norm
from signbit.nn.conv import BinaryConv1d, BinaryConv2d
from signbit.nn.conv_transpose import BinaryConvTranspose2d, QuantConvTranspose2d
from signbit.nn.convert import binarize
from signbit.nn.exact_norm import ExactBatchNorm, ExactBatchNorm1d, ExactBatchNorm2d
from signbit.nn.layers import BinaryLayer
from signbit.nn.linear import BinaryLinear
from signbit.nn.loss import SquaredHingeLoss
from signbit.nn.preprocessing import NormalizeContrast, Whiten
from signbit.nn.quant_layers import QuantConv1d, QuantConv2d, QuantLayer, QuantLinear
from signbit.nn.quantize import Quantize
from signbit.nn.quantizers import FixedPoint, Quantizer
from signbit.nn.residual import ExactAverage, ResidualUnit
from signbit.nn.shift import ShiftBatchNorm, ShiftBatchNorm1d, ShiftBatchNorm2d, ap2
from signbit.nn.signs import ApproxSign, Sign, sign
from signbit.nn.twin import float_twin

__all__ = [
    "ApproxSign",
    "BinaryBlock",
    "BinaryConv1d",
    "BinaryConv2d",
    "BinaryConvTranspose2d",
    "BinaryLayer",
    "BinaryLinear",
    "ExactAverage",
    "ExactBatchNorm",
    "ExactBatchNorm1d",
    "ExactBatchNorm2d",
    "FixedPoint",
    "NormalizeContrast",
    "QuantConv1d",
    "QuantConv2d",
    "QuantConvTranspose2d",
    "QuantLayer",
    "QuantLinear",
    "Quantize",
    "Quantizer",
    "ResidualUnit",
    "ShiftBatchNorm",
    "ShiftBatchNorm1d",
    "ShiftBatchNorm2d",
    "Sign",
    "SquaredHingeLoss",
    "Whiten",
    "ap2",
    "binarize",
    "calibrate_batch_norm",
    "float_twin",
    "plain_pytorch",
    "sign",
]
