"""The flash and RAM that a bundle needs, and the refusal of one that does not fit."""

import re
from dataclasses import dataclass

from signbit.compiler.codegen import Target, estimate
from signbit.compiler.plan.launches import Launch
from signbit.compiler.plan.program import Kernel, Program
from signbit.errors import SignbitError
from signbit.export.interface import arguments
from signbit.export.machine_code import MachineCode
from signbit.export.stream import StreamCode
from signbit.graph import Graph
from signbit.sizes import round_up

_POWERS = {"": 0, "k": 1, "m": 2, "g": 3}
_MOST_BLAMED = 5
_USUAL_STACK = 256


@dataclass(frozen=True)
class KernelFootprint:
    """One kernel's constants in flash and the workspace in use while it runs, both in bytes."""

    name: str
    kernel: str
    constants: int
    workspace: int
    instructions: int | None = None  # predicted, on microcontrollers only


@dataclass(frozen=True)
class Footprint:
    """What a bundle needs, in bytes, leaving out the compiler's support routines."""

    layers: tuple[KernelFootprint, ...]
    code: int
    workspace: int
    input_and_scores: int
    stack: int | None  # counted on microcontrollers only
    is_estimate: bool  # its code and stack: those of C source, or of what was not compiled
    stream: int = 0  # the RAM that a stream needs besides

    @property
    def constants(self) -> int:
        """Weights, thresholds and tables."""
        return sum(layer.constants for layer in self.layers)

    @property
    def flash(self) -> int:
        """Constants and code."""
        return self.constants + self.code

    @property
    def ram(self) -> int:
        """The workspace, one sample's input and scores, a stream and the stack."""
        return self.workspace + self.input_and_scores + self.stream + (self.stack or 0)

    @property
    def instructions(self) -> int | None:
        """Predicted for one sample on a microcontroller, without a front end for sound."""
        return sum(layer.instructions or 0 for layer in self.layers) or None

    def describe_flash(self) -> str:
        """The total and its parts, in words."""
        about = "about " * self.is_estimate
        return f"{about}{self.flash:,} bytes ({self.constants:,} constants, {self.code:,} code)"

    def describe_ram(self) -> str:
        """The total and its parts, in words."""
        stream = f", {self.stream:,} stream" if self.stream else ""
        stack = "" if self.stack is None else f", {self.stack:,} stack"
        return (
            f"{'about ' * self.is_estimate}{self.ram:,} bytes ({self.workspace:,} workspace, "
            f"{self.input_and_scores:,} input and scores{stream}{stack})"
        )

    def check(self, flash: int | None, ram: int | None) -> None:
        """Refuse limits that are too low, naming the layers to blame."""
        faults = []
        if flash is not None and self.flash > flash:
            blamed, excess = [], self.flash - flash
            for layer in sorted(self.layers, key=lambda layer: -layer.constants):
                if excess > 0 and layer.constants:
                    blamed.append((layer.name, layer.constants))
                excess -= layer.constants
            faults.append(
                f"the model needs {self.describe_flash()} of flash, {self.flash - flash:,} more "
                f"than the limit.{_blame('The largest constants are in', blamed)}"
            )
        if ram is not None and self.ram > ram:
            enough = max(layer.workspace for layer in self.layers) - (self.ram - ram)
            blamed = [
                (layer.name, layer.workspace)
                for layer in sorted(self.layers, key=lambda layer: -layer.workspace)
                if layer.workspace > max(enough, 0)
            ]
            faults.append(
                f"the model needs {self.describe_ram()} of RAM, {self.ram - ram:,} more than the "
                f"limit.{_blame('The workspace is fullest in', blamed)}"
            )
        if faults:
            raise SignbitError("\n".join([*faults, "Narrow those layers, or shrink the input."]))


def measure(
    graph: Graph,
    target: Target,
    program: Program,
    stream: StreamCode | None,
    code: MachineCode | None,
) -> Footprint:
    """The needs of a program. With no machine code, a microcontroller's is predicted."""

    def layer(kernel: Kernel, in_use: int) -> KernelFootprint:
        instructions = None
        if target.is_microcontroller:
            each_tick = estimate.instructions(kernel.function, target)
            instructions = round(each_tick * program.ticks(kernel))
        launch = kernel.launch
        return KernelFootprint(
            layer_name(launch), launch.kernel, kernel.constant_bytes, in_use, instructions
        )

    if code:
        code_bytes = code.flash - program.constants.size
    else:
        functions = [*program.functions, *(stream.functions if stream else ())]
        code_bytes = round(sum(estimate.code_bytes(function, target) for function in functions))
        code_bytes += stream.tables.size if stream else 0
    return Footprint(
        tuple(map(layer, program.kernels, program.workspace.in_use)),
        code_bytes,
        workspace_bytes(program),
        sum(argument.bytes for argument in arguments(graph)),
        code.stack if code else _USUAL_STACK,
        code is None or target.is_source,
        stream.state_bytes + stream.workspace - workspace_bytes(program) if stream else 0,
    )


def workspace_bytes(program: Program) -> int:
    """A multiple of 8, so that an array of `uint64_t` can be the workspace."""
    return round_up(program.workspace.size, 8)


def layer_name(launch: Launch) -> str:
    """The name of the layer that a launch computes, or whose result it moves."""
    return launch.step.nodes[0].name if launch.step.nodes else launch.step.source


def parse_size(size: int | str | None, what: str, thousand: int = 1024) -> int | None:
    """A count, from a number or from text such as "24K" or "1.5 MiB". K is `thousand`."""
    if size is None:
        return None
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmg])i?)?b?", str(size).strip().lower())
    if not found:
        raise SignbitError(f"the {what} limit {size!r} is no size. Write it as 32768, 32K or 1M.")
    return int(float(found[1]) * thousand ** _POWERS[found[2] or ""])


def _blame(lead: str, layers: list[tuple[str, int]]) -> str:
    listed = ", ".join(f"{name!r} ({size:,})" for name, size in layers[:_MOST_BLAMED])
    return f" {lead} {listed}." if layers else ""
