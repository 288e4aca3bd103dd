"""The largest graph that signbit accepts. Each limit lies far above any real binary network."""

from signbit.errors import SignbitError

MAX_NODES = 10_000
MAX_PORTS = 64  # inputs, and outputs
MAX_RANK = 6
MAX_ELEMENTS = 2**27  # in one activation of one sample, padding included
MAX_WEIGHTS = 2**31  # in the whole graph
MAX_WINDOW = 2**16  # a kernel size, stride, dilation or padding
MAX_INDICES = 2**20  # along one axis of a gather or a resize
MAX_OPERATIONS = 2**42  # multiply-adds and pooled elements for one sample
MAX_FILE_BYTES = 2**31

# Float32 holds every whole number up to here, so sums within it are exact on every back end.
MAX_EXACT = 2**24
# Sums with weights of several bits are made in integers up to here, and then rounded once.
MAX_WIDE_SUM = 2**30


class PastLimit(SignbitError):
    """A network is too large, however it is written."""


def require_within(count: int, limit: int, unit: str, subject: str = "it") -> None:
    if count > limit:
        raise PastLimit(f"{subject} is past the limit of {limit:,} {unit}")
