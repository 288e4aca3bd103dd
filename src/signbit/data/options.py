"""What a user can say about files that may be read in more than one way."""

from collections.abc import Sequence
from dataclasses import dataclass

from signbit.errors import require

DECIMAL_MARKS = {"point": ".", "comma": ","}
LAYOUTS = ("NHW", "NCHW", "NHWC", "NCL", "NLC")


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line option of the same name. docs/data.md explains them.

    >>> data.read("sales.tsv", options=ReadOptions(decimal="comma", ignore=["date"]))
    """

    decimal: str | None = None  # a table's decimal mark: "point" or "comma"
    ignore: Sequence[str] = ()  # columns that are not features
    keep: Sequence[str] = ()  # columns that are features, though they look like identifiers or text
    case: str | None = None  # whether to "keep" or "ignore" the letter case of labels
    layout: str | None = None  # an array's axes, such as "NHWC"
    bits: int | None = None  # how many bits of a 16-bit image hold its picture
    sheet: str | None = None  # the sheet of a workbook that holds the table
    normal: Sequence[str] = ()  # the classes that are not anomalies

    def __post_init__(self) -> None:
        for name in ("ignore", "keep", "normal"):
            if isinstance(names := getattr(self, name), str):  # one name, and not its letters
                object.__setattr__(self, name, (names,))
        choices = {
            "decimal": tuple(DECIMAL_MARKS),
            "case": ("keep", "ignore"),
            "layout": LAYOUTS,
            "bits": tuple(range(8, 17)),
        }
        for name, allowed in choices.items():
            value = getattr(self, name)
            require(
                value is None or value in allowed,
                f"--{name} must be one of {', '.join(map(str, allowed))}, not {value!r}.",
            )


DEFAULTS = ReadOptions()
