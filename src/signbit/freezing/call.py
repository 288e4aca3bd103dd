"""One recorded call, as a rule sees it, and the literal graph that rules add to."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from signbit.graph import Draft, ops
from signbit.graph.fold import Oracle


@dataclass(frozen=True)
class Activation:
    """Stands for a tensor that depends on the input, and has the batch as its first axis."""

    name: str
    shape: tuple[int, ...]  # of one sample

    @property
    def channels(self) -> int:
        return self.shape[0]


@dataclass
class Literal:
    """The graph of a run, with what folding needs to know of its nodes."""

    draft: Draft
    oracles: dict[str, Oracle] = field(default_factory=dict)
    learned: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Call:
    """A call of a torch function, or of one of our layers, on at least one activation."""

    literal: Literal
    layer: str  # the dotted name of the running module, which is empty for the root
    function: str
    is_whole_layer: bool  # the module is no more than this call
    is_learned: bool  # a trained value is among the arguments
    operand: torch.Tensor  # the first activation's shape and strides, with no values
    result_shape: tuple[int, ...]  # of one sample
    replay: Callable[[torch.Tensor], torch.Tensor]  # the same call on another operand

    def add(self, op: ops.Op, *inputs: Activation, role: str = "") -> Activation:
        """Add an op. The main one of a layer has the layer's name, and others add their role."""
        is_main = not role and self.layer and (self.is_whole_layer or isinstance(op, ops.Conv))
        name = self.layer if is_main else f"{self.layer}.{role or self.function}".lstrip(".")
        name = self.literal.draft.add(name, op, *(x.name for x in inputs))
        return Activation(name, self.literal.draft.tensors[name].shape)

    def add_learned(self, op: ops.Op, x: Activation, role: str = "") -> Activation:
        """Add a pointwise op whose values change in training."""
        result = self.add(op, x, role=role)
        self.literal.learned.add(result.name)
        return result

    def add_pointwise(self, op: ops.Op, x: Activation, is_learned: bool = False) -> Activation:
        """Add an op that stands for this whole call, and rounds as the call does when folded."""
        result = (self.add_learned if is_learned or self.is_learned else self.add)(op, x)
        self.literal.oracles[result.name] = self._oracle
        return result

    def _oracle(self, values: ops.Floats) -> ops.Floats:
        # The probe has the operand's layout, on which torch's rounding depends.
        probe = torch.empty_strided(self.operand.shape, self.operand.stride(), dtype=torch.float32)
        rows = torch.from_numpy(values)[:, None].expand(-1, probe[0].numel() // len(values))
        probe.copy_(rows.reshape(probe.shape[1:]))
        return self.replay(probe)[0].reshape(len(values), -1)[:, 0].numpy()


def floats(values: torch.Tensor | np.ndarray | float, channels: int) -> ops.Floats:
    """One value, or one for each channel, as a float32 vector."""
    return np.broadcast_to(np.asarray(values).ravel(), channels).astype(np.float32)
