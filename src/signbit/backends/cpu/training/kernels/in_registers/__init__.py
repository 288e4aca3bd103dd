"""The backward products on sum tables that lie in registers: for chips that permute 16 floats."""

from signbit.backends.cpu.training.kernels.in_registers.input_gradient import input_gradient
from signbit.backends.cpu.training.kernels.in_registers.tables import Pass
from signbit.backends.cpu.training.kernels.in_registers.weight_gradient import weight_gradient

__all__ = ["Pass", "input_gradient", "weight_gradient"]

MOST_ROWS = 2304  # whose totals stay near the first-level cache
