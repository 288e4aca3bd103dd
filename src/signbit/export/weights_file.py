"""A bundle's constants as a file, which firmware can take in place of those built into it.

    "SBW1" | signature in 16 hex digits | zeros up to the alignment | constants | row | CRC-32

The row is what stands for a table's missing cells, if the model reads one. The CRC is that of all
before it. Numbers are little-endian. `templates/weights.h.in` checks the file.
"""

import hashlib
import zlib
from dataclasses import dataclass

import numpy as np

from signbit.compiler.codegen import Target
from signbit.compiler.kernels.memory import alignment
from signbit.export.meanings import empty_row
from signbit.graph import Graph
from signbit.sizes import round_up

_MAGIC = "SBW1"
_SIGNATURE_DIGITS = 16


@dataclass(frozen=True)
class WeightsFile:
    signature: str
    constants: np.ndarray
    empty_row: list[float]
    alignment: int

    @staticmethod
    def of(graph: Graph, constants: np.ndarray, target: Target, texts: list[str]) -> "WeightsFile":
        """The signature is a hash of all that stays in the firmware when its weights change.

        That is its `texts`, both code and header, and its own way of scaling pixels.
        """
        kept = texts, constants.size, [port.pixels for port in graph.inputs]
        signature = hashlib.sha256(repr(kept).encode()).hexdigest()[:_SIGNATURE_DIGITS]
        row = empty_row(graph.inputs[0].table)
        return WeightsFile(signature, constants, row, alignment(target))

    @property
    def header(self) -> bytes:
        label = (_MAGIC + self.signature).encode()
        return label.ljust(round_up(len(label), self.alignment), b"\0")

    @property
    def content(self) -> bytes:
        checked = self.header + self.constants.tobytes() + np.array(self.empty_row, "<f4").tobytes()
        return checked + zlib.crc32(checked).to_bytes(4, "little")

    @property
    def fields(self) -> dict[str, object]:
        """What the header's template says of it."""
        return {
            "magic": _MAGIC,
            "magic_bytes": len(_MAGIC),
            "signature": self.signature,
            "alignment": self.alignment,
            "header_bytes": len(self.header),
            "bytes": len(self.content),
        }
