"""The backward products on sum tables that lie in the first-level cache: for any target."""

from signbit.backends.cpu.training.kernels.in_cache.input_gradient import input_gradient
from signbit.backends.cpu.training.kernels.in_cache.tables import Pass
from signbit.backends.cpu.training.kernels.in_cache.weight_gradient import weight_gradient

__all__ = ["Pass", "input_gradient", "weight_gradient"]

MOST_ROWS = 2304  # whose totals stay in the second-level cache
