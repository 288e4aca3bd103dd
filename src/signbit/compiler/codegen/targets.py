"""The table of targets. LLVM aborts on a name it does not know, so no other name may reach it."""

import functools
import os
from contextlib import suppress
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from signbit.errors import SignbitError

OVERRIDE = "SIGNBIT_TARGET"


@dataclass(frozen=True)
class Target:
    """A chip, as far as kernels and emitters need to know it.

    `special` names the instructions that kernels may ask for by name:

    - "lookup": each byte picks one of the 16 bytes in its own 128 bits of a table
    - "multiply_pairs": unsigned times signed bytes, neighbours added into 16 bits
    - "add_pairs": neighbouring unsigned lanes added into lanes twice as wide
    - "add_signed_pairs": the same with signed lanes
    - "dot4": unsigned times signed bytes, four neighbours added onto each 32-bit lane
    - "signed_dot4": the same with signed bytes on both sides
    - "dot2": signed 16-bit lanes multiplied, and neighbours added into 32 bits
    - "permute": the low five bits of each 16-bit lane pick one of 32 such lanes

    A microcontroller has one lane. It may have these, which add onto a scalar:

    - "halves_dot": the products of two words' signed halves
    - "bytes_distance": the absolute differences of two words' bytes
    - "vector_dot": the products of two vectors of 16 unsigned bytes

    With the first come "even_bytes", which extends bytes 0 and 2 of a word into its signed halves,
    and "load_pair", which loads two words.
    """

    name: str
    triple: str
    cpu: str = "generic"
    features: tuple[str, ...] = ()
    lanes: int = 1  # 32-bit lanes in a vector
    registers: int = 16
    popcount_bits: int = 0  # the widest lane whose bits one instruction counts; 0 for none
    special: frozenset[str] = frozenset()
    pointer_bits: int = 64
    abi: str = ""
    is_microcontroller: bool = False  # memory is scarce
    is_updatable: bool = False  # its code must suit any values of the weights
    integer_lanes: int = 1  # in a microcontroller's vectors, which only whole numbers use
    has_fpu: bool = True
    has_long_multiply: bool = True

    @property
    def specializes(self) -> bool:
        """Whether code may depend on the weights' values."""
        return self.is_microcontroller and not self.is_updatable

    @property
    def is_source(self) -> bool:
        """Whether it is C, for the user's own compiler."""
        return not self.triple

    @property
    def is_webassembly(self) -> bool:
        return self.triple.startswith("wasm")


_X86 = "x86_64-unknown-linux-gnu"
_AVX2_FEATURES = ("avx2", "fma", "bmi", "bmi2", "popcnt")
_AVX512_FEATURES = (*_AVX2_FEATURES, "avx512f", "avx512bw", "avx512dq", "avx512vl")

SSE2 = Target("sse2", _X86, "x86-64", ("sse2",), lanes=4, special=frozenset({"dot2"}))
AVX2 = replace(
    SSE2,
    name="avx2",
    features=_AVX2_FEATURES,
    lanes=8,
    special=SSE2.special | {"lookup", "multiply_pairs"},
)
AVX2_VNNI = replace(
    AVX2, name="avx2-vnni", features=(*_AVX2_FEATURES, "avxvnni"), special=AVX2.special | {"dot4"}
)
AVX512 = replace(
    AVX2,
    name="avx512",
    features=_AVX512_FEATURES,
    lanes=16,
    registers=32,
    special=AVX2.special | {"permute"},
)
AVX512_VNNI = replace(
    AVX512,
    name="avx512-vnni",
    features=(*_AVX512_FEATURES, "avx512vnni"),
    special=AVX512.special | {"dot4"},
)
AVX512_POPCOUNT = replace(
    AVX512_VNNI,
    name="avx512-vpopcntdq",
    features=(*AVX512_VNNI.features, "avx512vpopcntdq"),
    popcount_bits=32,
)
NEON = Target(
    "neon",
    "aarch64-unknown-linux-gnu",
    features=("neon",),
    lanes=4,
    registers=32,
    popcount_bits=8,
    special=frozenset({"add_pairs", "add_signed_pairs", "lookup"}),
)
NEON_DOT = replace(
    NEON, name="neon-dotprod", features=("neon", "dotprod"), special=NEON.special | {"signed_dot4"}
)

# What can run in this process, best first.
HOSTS = {
    target.name: target
    for target in (AVX512_POPCOUNT, AVX512_VNNI, AVX512, AVX2_VNNI, AVX2, SSE2, NEON_DOT, NEON)
}

# C source has one lane of 32-bit words, and no triple.
PORTABLE = Target("c", "", registers=14, pointer_bits=32, is_microcontroller=True)
WASM = replace(
    NEON,
    name="wasm",
    triple="wasm32-unknown-unknown",
    features=("simd128",),
    special=frozenset({"dot2", "lookup"}),
    registers=16,
    popcount_bits=0,  # it has one for bytes, but on x86 that takes seven instructions
    pointer_bits=32,
)
_RISCV = replace(
    PORTABLE, name="riscv32", triple="riscv32-unknown-none-elf", cpu="generic-rv32", registers=28
)
_M0 = replace(PORTABLE, registers=8, has_long_multiply=False)
_DSP = replace(
    PORTABLE, special=frozenset({"halves_dot", "even_bytes", "load_pair", "bytes_distance"})
)
_HELIUM = replace(_DSP, special=_DSP.special | {"vector_dot"}, integer_lanes=4)
_ARMV7 = replace(
    NEON, name="armv7", special=frozenset({"add_pairs"}), registers=16, pointer_bits=32
)


def _cortex(like: Target, cpu: str, architecture: str, *float_abis: str) -> dict[str, Target]:
    # The triple needs all four parts, or "eabihf" is silently ignored.
    return {
        abi: replace(
            like,
            name=cpu,
            triple=f"{architecture}-unknown-none-{'eabihf' if abi == 'hard' else 'eabi'}",
            cpu=cpu,
            features=("strict-align", "soft-float") if abi == "soft" else ("strict-align",),
            has_fpu=abi != "soft",
        )
        for abi in float_abis
    }


# What bundles are made for: each device's target by float ABI, the usual one first.
DEVICES: dict[str, dict[str, Target]] = {
    "c": {"": PORTABLE},
    "cortex-m0": _cortex(_M0, "cortex-m0", "thumbv6m", "soft"),
    "cortex-m3": _cortex(PORTABLE, "cortex-m3", "thumbv7m", "soft"),
    "cortex-m4": _cortex(_DSP, "cortex-m4", "thumbv7em", "hard", "softfp", "soft"),
    "cortex-m7": _cortex(_DSP, "cortex-m7", "thumbv7em", "hard", "softfp", "soft"),
    "cortex-m33": _cortex(_DSP, "cortex-m33", "thumbv8m.main", "hard", "softfp", "soft"),
    "cortex-m55": _cortex(_HELIUM, "cortex-m55", "thumbv8.1m.main", "hard", "softfp"),
    "riscv32": {
        "soft": replace(_RISCV, features=("m", "c"), abi="ilp32", has_fpu=False),
        "hard": replace(_RISCV, features=("m", "c", "f"), abi="ilp32f"),
    },
    # Android, Apple and Windows keep x18 for themselves.
    "aarch64": {"hard": replace(NEON, features=("neon", "reserve-x18"))},
    "aarch64-dotprod": {"hard": replace(NEON_DOT, features=(*NEON_DOT.features, "reserve-x18"))},
    "armv7": {
        "hard": replace(_ARMV7, triple="armv7-unknown-linux-gnueabihf"),
        "softfp": replace(_ARMV7, triple="armv7-unknown-linux-gnueabi"),
    },
    "x86-64": {"hard": AVX2},
    "wasm": {"": WASM},
}


@functools.cache
def runnable() -> dict[str, Target]:
    """The targets that this CPU can run, best first."""
    triple = llvm.get_process_triple()
    machine = triple.split("-")[0].replace("arm64", "aarch64")
    # NEON is part of AArch64, where not every system lists features.
    present = {"neon": True}
    with suppress(RuntimeError):
        present = llvm.get_host_cpu_features() | present
    found = {
        name: replace(target, triple=triple)
        for name, target in HOSTS.items()
        if target.triple.startswith(machine) and all(map(present.get, target.features))
    }
    if not found:
        raise SignbitError(f"signbit runs on x86-64 and AArch64, and this machine is {machine}.")
    return found


def host() -> Target:
    """The best target for this CPU, or the one that the environment variable names."""
    targets = runnable()
    name = os.environ.get(OVERRIDE) or next(iter(targets))
    if name not in targets:
        raise SignbitError(f"{OVERRIDE} is {name!r}, but this CPU runs: {', '.join(targets)}.")
    return targets[name]
