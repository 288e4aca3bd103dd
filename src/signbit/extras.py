"""Telling the user which optional dependency a feature needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from signbit.errors import SignbitError


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import inside the block into advice on what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SignbitError(
            f"{feature} needs the package {error.name}, which is not installed. "
            f"Install signbit's '{extra}' extra: pip install '.[{extra}]' in a checkout."
        ) from error
