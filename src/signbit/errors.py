"""The one exception that signbit raises on purpose, and the failures that become one."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

# torch raises RuntimeError, in these words, on a GPU, on Unix, on Windows and from C++.
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")


class SignbitError(Exception):
    """A file, model or input was refused. The message names the cause and what to do."""


def require(condition: object, message: str) -> None:
    """Refuse with `message` unless `condition` holds."""
    if not condition:
        raise SignbitError(message)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, NumPy, torch or the system raised `error` for want of memory."""
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and any(text in str(error) for text in _NO_MEMORY))
    )


@contextmanager
def needs_memory(advice: str) -> Iterator[None]:
    """Turn a failed allocation inside the block into a refusal that ends with `advice`."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise SignbitError(f"out of memory. {advice}") from error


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
