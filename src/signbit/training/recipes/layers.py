"""A recipe's `layers`: a line for each, such as "conv 32 stride=2 weight_bits=4"."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from signbit.errors import SignbitError, require

MAX_WIDTH = 2**16
MAX_KERNEL = 31

_WIDTHS = ("weight_bits", "input_bits")
_OPTIONS = {
    "conv": ("kernel", "stride", "pool", *_WIDTHS),
    "depthwise": ("kernel", "stride", "pool", *_WIDTHS),
    "unit": ("stride", *_WIDTHS),
    "average": (),
    "dense": _WIDTHS,
    "output": _WIDTHS,
}
_SIZED = ("conv", "unit", "dense")
_SLIDING = ("conv", "depthwise", "unit")  # their results have positions


@dataclass(frozen=True)
class Layer:
    kind: str
    size: int | None  # its filters or units, unless they follow from its input or the task
    options: dict[str, Any]

    @property
    def slides(self) -> bool:
        return self.kind in _SLIDING


def parse_layers(lines: Sequence[str]) -> list[Layer]:
    """The layers, which end in an `output` even if the lines leave it out."""
    layers: list[Layer] = []
    for number, line in enumerate(lines, 1):
        try:
            layer = _parsed(line)
            _check_place(layer, layers[-1] if layers else None)
        except SignbitError as error:
            raise SignbitError(f"layer {number}, {line[:100]!r}: {error}") from None
        layers.append(layer)
    has_output = layers and layers[-1].kind == "output"
    return layers if has_output else [*layers, Layer("output", None, {})]


def _parsed(line: str) -> Layer:
    kind, *words = line.split() or [""]
    require(kind in _OPTIONS, f"a layer starts with one of: {', '.join(_OPTIONS)}.")
    size, options = None, {}
    if kind in _SIZED:
        size = _whole(words.pop(0) if words else "", f"the size after {kind}", MAX_WIDTH)
    for word in words:
        key, _, text = word.partition("=")
        require(
            key in _OPTIONS[kind],
            f"{word[:100]!r} is no option of {kind}, which takes "
            f"{', '.join(f'{each}=N' for each in _OPTIONS[kind]) or 'none'}.",
        )
        require(key not in options, f"{key} is given twice.")
        most = 8 if key in _WIDTHS else MAX_KERNEL
        options[key] = text if key in _WIDTHS and text == "ternary" else _whole(text, key, most)
    return Layer(kind, size, options)


def _whole(text: str, name: str, most: int) -> int:
    require(
        text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most,
        f"{name} must be a whole number from 1 to {most:,}.",
    )
    return int(text)


def _check_place(layer: Layer, before: Layer | None) -> None:
    if before is None:
        require(layer.kind not in ("unit", "average"), "it needs a convolution before it.")
        require(
            "input_bits" not in layer.options, "the first layer takes the 8-bit input as it is."
        )
        return
    require(before.kind != "output", "nothing can follow the output.")
    require(
        before.slides or layer.kind in ("dense", "output"),
        f"it needs positions, and the {before.kind} layer before it leaves none.",
    )
