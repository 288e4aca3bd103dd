"""A bundle's constants as a file, which firmware can take in place of those built into it.

    "SBW1" | signature, in 16 hexadecimal digits | zeros up to the alignment | constants | CRC-32

The CRC is that of all before it, least significant byte first. `templates/weights.h.in` checks it.
"""

import hashlib
import zlib
from dataclasses import dataclass

import numpy as np

from signbit.compiler.codegen import Target
from signbit.compiler.kernels.memory import alignment
from signbit.sizes import round_up

_MAGIC = "SBW1"
_SIGNATURE_DIGITS = 16


@dataclass(frozen=True)
class WeightsFile:
    signature: str
    constants: np.ndarray
    alignment: int

    @staticmethod
    def of(constants: np.ndarray, target: Target, kept: object) -> "WeightsFile":
        """The signature is a hash of all that is `kept` in the firmware when its weights change."""
        digest = hashlib.sha256(repr((kept, constants.size)).encode()).hexdigest()
        return WeightsFile(digest[:_SIGNATURE_DIGITS], constants, alignment(target))

    @property
    def header(self) -> bytes:
        label = (_MAGIC + self.signature).encode()
        return label.ljust(round_up(len(label), self.alignment), b"\0")

    @property
    def content(self) -> bytes:
        checked = self.header + self.constants.tobytes()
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
