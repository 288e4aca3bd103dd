"""The names by which people know chips, and the device and float ABI that each stands for."""

import difflib
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from signbit.compiler.codegen.targets import DEVICES, Target
from signbit.errors import SignbitError, require

# Each has the float ABI of its maker's SDK, which is "soft" only where there is no FPU.
# A star stands for the rest of a part number.
_CHIPS = {
    ("cortex-m0", "soft"): "cortex-m0plus cortex-m23 rp2040 nrf51* samd21* "
    "stm32c0* stm32f0* stm32g0* stm32l0* stm32u0*",
    ("cortex-m3", "soft"): "sam3x* stm32f1* stm32f2* stm32l1*",
    # Code for cortex-m7 needs a double-precision FPU, which builds for an STM32F7 or H7 may lack.
    ("cortex-m4", "hard"): "cortex-m4f nrf52832 nrf52833 nrf52840 ra4m1 samd51* "
    "stm32f3* stm32f4* stm32f7* stm32g4* stm32h7* stm32l4* stm32wb55*",
    ("cortex-m4", "soft"): "nrf52805 nrf52810 nrf52811 stm32wl5* stm32wle*",
    ("cortex-m7", "hard"): "imxrt1062",
    ("cortex-m33", "hard"): "nrf5340 nrf54l15 nrf9160 stm32h5* stm32l5* stm32u5*",
    ("cortex-m33", "softfp"): "rp2350 rp2350a rp2350b",
    ("cortex-m55", "hard"): "cortex-m85 stm32n6*",
    ("riscv32", "soft"): "esp32-c2 esp32-c3 esp32-c5 esp32-c6 esp32-h2 rp2350-riscv",
    ("riscv32", "hard"): "esp32-p4",
    ("c", ""): "esp32 esp32-s2 esp32-s3",  # Xtensa, for which llvmlite makes no code
}


@dataclass(frozen=True)
class Chip:
    """A row of `DEVICES`, and one of its float ABIs."""

    device: str
    float_abi: str

    @property
    def target(self) -> Target:
        return DEVICES[self.device][self.float_abi]


_PATTERNS = {name: Chip(name, next(iter(abis))) for name, abis in DEVICES.items()} | {
    pattern: Chip(*chip) for chip, patterns in _CHIPS.items() for pattern in patterns.split()
}
NAMES = tuple(pattern.removesuffix("*") for pattern in _PATTERNS)


def find_chip(name: str, float_abi: str | None = None, others: tuple[str, ...] = ()) -> Chip:
    """What one of `NAMES` stands for, in any case and with or without its hyphens.

    >>> find_chip("STM32F411CE")
    Chip(device='cortex-m4', float_abi='hard')

    An unknown name is refused, with the nearest of those and of the caller's `others`.
    """
    found = [pattern for pattern in _PATTERNS if fnmatchcase(_plain(name), _plain(pattern))]
    if not found:
        known = {_plain(each): each for each in (*NAMES, *others)}
        (nearest,) = difflib.get_close_matches(_plain(name)[:100], known, n=1, cutoff=0)
        raise SignbitError(
            f"there is no target {name!r}. Choose from: {', '.join([*DEVICES, *others])}, or name "
            f"a chip that docs/projects.md lists. The nearest name is {known[nearest]!r}."
        )
    chip = _PATTERNS[found[0]]
    if float_abi is None:
        return chip
    lacks_fpu = found[0] not in DEVICES and chip.float_abi == "soft"
    abis = ["soft"] if lacks_fpu else list(DEVICES[chip.device])
    choices = f"Choose from: {', '.join(abis)}." if all(abis) else "It needs none."
    require(float_abi in abis, f"{name} has no float ABI {float_abi!r}. {choices}")
    return Chip(chip.device, float_abi)


def _plain(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower()).replace("+", "plus")
