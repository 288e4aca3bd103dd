"""What a bundle calls a network's inputs and outputs, in C and in JavaScript."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from signbit.graph import Graph, Input, Tensor, inputs
from signbit.graph.ports import Port


@dataclass(frozen=True)
class Argument:
    """One of the arrays that a bundle's `run` reads or writes."""

    port: Port
    type: Tensor
    variable: str
    macro: str  # what its macros have between the bundle's name and `_SIZE` or `_SHAPE`

    @property
    def is_input(self) -> bool:
        return isinstance(self.port, Input)

    @property
    def bytes(self) -> int:
        return self.type.size * inputs.dtype_of(self.type).itemsize

    @property
    def c_type(self) -> str:
        return f"{inputs.dtype_of(self.type)}_t" if self.type.is_whole else "float"

    @property
    def c_parameter(self) -> str:
        return f"{'const ' if self.is_input else ''}{self.c_type} *{self.variable}"

    @property
    def js_type(self) -> str:
        return f"{inputs.dtype_of(self.type).name.capitalize()}Array"


def arguments(graph: Graph) -> list[Argument]:
    """Each input and then each output. An only input is `input`, and an only output `scores`."""
    macros = [*_identifiers("input", graph.inputs), *_identifiers("output", graph.outputs)]
    return [
        Argument(port, graph.type_of(port), "scores" if name == "output" else name, name.upper())
        for port, name in zip((*graph.inputs, *graph.outputs), macros, strict=True)
    ]


def _identifiers(kind: str, ports: Sequence[Port]) -> list[str]:
    """`kind` starts each, so that no user's name meets a keyword. Unfit names become numbers."""
    if len(ports) == 1:
        return [kind]
    names = [re.sub(r"[\W_]+", "_", port.name.lower().removeprefix(kind)) for port in ports]
    names = [name.strip("_") for name in names]
    if len(set(names)) < len(names) or not all(re.fullmatch("[a-z0-9_]{1,40}", x) for x in names):
        names = [str(number) for number in range(len(ports))]
    return [f"{kind}_{name}" for name in names]
