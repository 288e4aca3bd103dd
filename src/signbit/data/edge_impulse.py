"""The rows of a recording in Edge Impulse's JSON, whose sensors' names are the header."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from signbit.errors import SignbitError

SUFFIXES = (".json",)


class _Sensor(msgspec.Struct):
    name: str


class _Payload(msgspec.Struct):
    sensors: list[_Sensor]
    values: list[list[float] | float]  # one sensor's may be bare


class _Recording(msgspec.Struct):
    payload: _Payload


def table(path: Path) -> list[list[str]]:
    """The cells that the same recording would have as CSV."""
    try:
        payload = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Recording).payload
    except (ValueError, RecursionError) as error:
        raise SignbitError(f"it is not a recording in Edge Impulse's JSON ({error})") from None
    steps = (step if isinstance(step, list) else [step] for step in payload.values)
    return [[each.name for each in payload.sensors], *(list(map(str, step)) for step in steps)]


def rows(table: list[list[str]], header_row: int | None) -> Iterator[list[str]]:
    """The rows below a header, or else every row."""
    return map(list.copy, table[header_row:])
