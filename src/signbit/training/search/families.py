"""The kinds of network that a search tries, each in every size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from signbit.training.networks import stage_count
from signbit.training.recipes import Recipe

OWN = "the recipe's own"

_WIDTHS = (1 / 32, 1 / 16, *(eighths / 8 for eighths in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8)))
_SIZES = (2, 4, 6, 8, 10, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 256)
_PACKED_SIZES = (4, 8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256)  # bits fill words best in these
_GROWTHS = (2, 2.5, 3, 4, 5, 6, 8)  # from the first stage's filters to the last's


@dataclass(frozen=True)
class Family:
    """Networks of one kind. `changes` takes a value from each of the `axes`, and gives settings.

    Along each axis the network grows. The first scales all of it. The second widens its late
    layers, which takes flash but little RAM or time.
    """

    name: str
    axes: tuple[Sequence[float], ...]
    changes: Callable[..., dict[str, Any]]


def families_for(recipe: Recipe, shape: tuple[int, ...]) -> list[Family]:
    """Those that suit a network's input of this shape, the likeliest to win first."""
    own = Family(OWN, (_WIDTHS,), lambda factor: {"width": max(0.001, recipe.width * factor)})
    if not recipe.binary or recipe.optimizer == "bop":  # neither goes with other widths
        others = []
    elif len(shape) not in (2, 3):
        others = [_dense(*kind) for kind in _DENSE]
    else:
        stages = stage_count(shape)
        kinds = _FOR_IMAGES if len(shape) == 3 else _FOR_SERIES
        others = [_convolutional(stages, *kind) for kind in kinds]
    return [own, *others]


def _pooled(filters: list[int]) -> list[str]:
    return [f"conv {size} pool=2" for size in filters]


def _strided(filters: list[int]) -> list[str]:
    return [f"conv {size} stride=2" for size in filters]


def _averaged(filters: list[int]) -> list[str]:
    return [*_strided(filters), "average"]


def _deep(filters: list[int]) -> list[str]:
    """Two convolutions in each stage but the first, where they would cost most."""
    first, *others = filters
    pairs = [(f"conv {size}", f"conv {size} pool=2") for size in others]
    return [f"conv {first} pool=2", *(line for pair in pairs for line in pair)]


def _separable(filters: list[int]) -> list[str]:
    first, *others = filters
    pairs = [("depthwise stride=2", f"conv {size} kernel=1") for size in others]
    return [f"conv {first} stride=2", *(line for pair in pairs for line in pair), "average"]


def _residual(filters: list[int]) -> list[str]:
    channels = filters[0]
    lines = [f"conv {channels} pool=2", f"unit {channels}"]
    for size in filters[1:]:
        channels *= max(1, round(size / channels))  # a shortcut repeats its channels
        lines += [f"unit {channels} stride=2", f"unit {channels}"]
    return [*lines, "average"]


_Form = Callable[[list[int]], list[str]]

# A form, and the widths of its inner layers' weights and inputs.
_FOR_IMAGES = (
    *((_pooled, 4, 8), (_residual, 1, 8), (_residual, 1, 2), (_deep, 2, 8), (_pooled, 2, 8)),
    *((_pooled, 8, 8), (_strided, 4, 8), (_separable, 8, 8), (_pooled, 1, 1)),
)
_FOR_SERIES = (
    *((_pooled, 8, 8), (_averaged, 8, 8), (_pooled, 4, 8), (_averaged, 4, 8)),
    *((_separable, 8, 8), (_pooled, 1, 2), (_pooled, 2, 8), (_pooled, 1, 1)),
)
# A number of hidden layers, and the same widths.
_DENSE = ((2, 8, 8), (1, 8, 8), (2, 4, 8), (3, 8, 8), (1, 4, 8), (2, 2, 8), (2, 1, 2), (0, 8, 8))


def _convolutional(stages: int, form: _Form, weight_bits: int, input_bits: int) -> Family:
    sizes = _PACKED_SIZES if input_bits <= 2 else _SIZES

    def changes(first: int, growth: float) -> dict[str, Any]:
        wanted = [first * growth ** (stage / max(1, stages - 1)) for stage in range(stages)]
        lines = form([_nearest(sizes, size) for size in wanted])
        # Unless an average comes first, the output has a weight for every position.
        is_large = lines[-1] != "average" and weight_bits < 8
        output = ["output weight_bits=4"] if is_large else []
        return _settings([*lines, *output], weight_bits, input_bits)

    name = f"{form.__name__.lstrip('_')}, {weight_bits} x {input_bits} bits"
    return Family(name, (sizes, _GROWTHS), changes)


def _dense(depth: int, weight_bits: int, input_bits: int) -> Family:
    def changes(size: int) -> dict[str, Any]:
        lines = [f"dense {size}"] * depth or ["output"]
        if weight_bits < 8:  # the first layer may hold most weights, but needs a 0 to skip a column
            lines[0] += f" weight_bits={max(4, weight_bits)}"
        return _settings(lines, weight_bits, input_bits)

    name = f"{depth} hidden, {weight_bits} x {input_bits} bits"
    return Family(name, (_SIZES,), changes)


def _settings(layers: list[str], weight_bits: int, input_bits: int) -> dict[str, Any]:
    widths = {"weight_bits": weight_bits, "input_bits": input_bits, "end_bits": 8}
    return {"layers": layers, "stages": [], "units": [], "dense": [], "width": 1.0, **widths}


def _nearest(sizes: Sequence[int], wanted: float) -> int:
    return min(sizes, key=lambda size: abs(math.log(size / wanted)))
