"""Whole-number arithmetic on sizes: Python's numbers, NumPy's arrays or a kernel's values."""

from typing import Any


def ceil_div(a: Any, b: Any) -> Any:
    return (a + (b - 1)) // b


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b
