"""The part of a bundle that takes samples as they come: its functions, memory and numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from signbit.compiler.codegen import Buffer, Builder, Function, Target
from signbit.compiler.codegen.ir import i16, u8
from signbit.compiler.kernels import decision, log_mel
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.memory import Constants
from signbit.export.known_inputs import known_numbers
from signbit.graph import Graph, Input
from signbit.graph.stream import FrontEnd
from signbit.sizes import round_up
from signbit.streams.features import features
from signbit.streams.stream import delay, lead_in, sliding_of

TABLES = "sound_tables"
_KNOWN_GAIN = 64  # of the self-test's samples


@dataclass(frozen=True)
class StreamCode:
    """`functions` are `<name>_decide` and, for sound, `<name>_bands`, which reads `tables`."""

    port: Input
    functions: list[Function]
    tables: np.ndarray
    decision_words: int
    workspace: int  # in bytes, for the network and the front end in turn
    has_weights: bool  # a pointer to those that were loaded

    @staticmethod
    def of(graph: Graph, target: Target, name: str, workspace: int) -> "StreamCode | None":
        """The stream of a graph that has one, given the network's `workspace`."""
        port, tables = graph.inputs[0], Constants(target)
        if not port.sliding:
            return None
        rule = port.sliding, graph.output.size, bool(port.front_end)
        functions = [decision.decide(target, f"{name}_decide", *rule)]
        if front_end := port.front_end:
            functions.append(_bands(target, name, front_end, port.tensor.shape[1], tables))
            workspace = max(workspace, 4 * log_mel.workspace_words(front_end))
        words = decision.memory_words(port.sliding, graph.output.size)
        return StreamCode(port, functions, tables.joined(), words, workspace, target.is_updatable)

    @property
    def kind(self) -> str:
        return "sound" if self.port.front_end else "series"

    @property
    def state_bytes(self) -> int:
        """What it keeps besides the workspace, the window and the scores."""
        frame = self.port.front_end.frame if self.port.front_end else 0
        words = self.decision_words + 2  # with its counts of steps and of samples
        return round_up(4 * words + 2 * frame, 8) + (8 if self.has_weights else 0)

    @cached_property
    def fields(self) -> dict[str, object]:
        """What the templates say of it."""
        port, sliding = self.port, sliding_of(self.port)
        fields: dict[str, object] = {
            "channels": port.tensor.channels,
            "length": port.tensor.shape[1],
            "stride": sliding.stride,
            "lead_in": lead_in(port),
            "delay": delay(port),
            "decision_words": self.decision_words,
            "scores_const": "" if sliding.smoothing else "const ",
            "stream_workspace": self.workspace,
        }
        if front_end := port.front_end:
            known = (known_numbers(0, front_end.frame).astype(np.int16) - 128) * _KNOWN_GAIN
            fields |= vars(front_end) | {
                "clip": front_end.samples(port.tensor.shape[1]),
                "known_gain": _KNOWN_GAIN,
                "known_bands": ", ".join(map(str, features(front_end, known[None]).ravel())),
            }
        return fields


def _bands(
    target: Target, name: str, front_end: FrontEnd, frames: int, tables: Constants
) -> Function:
    """It writes one column of a window that is `frames` long."""
    k = Builder(target, f"{name}_bands", exported=True)
    samples, column, workspace = map(k.buffer_parameter, (i16, u8, u8))
    context = Context(k, tables, Buffer(k.address_of(Function(TABLES)), u8))
    log_mel.log_mel(context, front_end, samples, column, workspace, pitch=frames)
    return k.function
