"""About how many instructions a function runs on a microcontroller, and its size, with no compiler.

Each of the builder's instructions is of a *kind*. The tables say how many machine instructions, and
how many bytes of code, each kind becomes. `benchmarks/calibrate.py` fits them to counts under QEMU.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from signbit.compiler.codegen.ir import Function, Instruction, Term
from signbit.compiler.codegen.targets import Target

FAMILIES = ("cortex-m4", "cortex-m55", "cortex-m0", "riscv32", "cortex-m3")  # the tables' columns
_Table = dict[str, tuple[float, ...]]
INSTRUCTIONS: _Table = {
    "load": (1.17, 1.06, 0.82, 1.06, 1.04),
    "store": (0.75, 0.25, 1.17, 1.16, 0.82),
    "add": (0.69, 0.72, 1.5, 0.88, 0.69),
    "logic": (1.04, 0.9, 1.58, 1.24, 1.04),
    "shift": (0.45, 0.63, 0.82, 0.68, 0.32),
    "multiply": (0.36, 0.08, 0.59, 0.68, 0.23),
    "pair": (1.0, 1.0, 1.0, 1.0, 1.0),
    "vector": (0.0, 0.37, 0.0, 0.0, 0.0),
    "convert": (0.27, 0.45, 0.0, 0.05, 0.04),
    "move": (0.45, 0.4, 0.47, 0.35, 0.47),
    "product": (0.63, 1.21, 1.0, 1.01, 0.71),
    "index": (0.24, 0.35, 0.91, 0.26, 0.26),
    "compare": (0.92, 1.03, 1.31, 0.97, 1.06),
    "select": (0.77, 0.62, 1.28, 0.99, 0.9),
    "popcount": (4.85, 5.22, 11.41, 5.9, 4.87),
    "mask": (9.0, 13.56, 9.0, 9.0, 9.0),
    "divide": (0.97, 0.97, 36.17, 1.0, 0.96),
    "turn": (1.18, 0.7, 1.73, 1.75, 1.02),
    "loop": (1.32, 1.11, 1.65, 1.91, 1.19),
    "branch": (1.24, 1.33, 0.98, 1.05, 1.26),
    "call": (7.87, 7.55, 7.81, 8.22, 7.84),
    "float": (1.23, 1.23, 1.0, 1.0, 1.23),
    "soft float": (40.0, 40.0, 91.14, 87.51, 45.05),
    "soft compare": (25.0, 25.0, 32.37, 28.38, 27.01),
}
BYTES: _Table = {
    "load": (3.82, 3.51, 2.68, 3.63, 3.11),
    "store": (1.8, 2.05, 2.25, 3.18, 1.97),
    "add": (1.97, 0.0, 2.09, 2.18, 1.47),
    "logic": (3.63, 3.11, 3.84, 5.37, 3.78),
    "shift": (1.17, 2.88, 1.58, 1.5, 0.87),
    "multiply": (2.53, 4.5, 1.25, 2.37, 2.48),
    "pair": (3.72, 2.34, 3.0, 3.0, 3.72),
    "vector": (3.0, 1.97, 3.0, 3.0, 3.0),
    "convert": (0.53, 1.35, 0.09, 0.0, 0.47),
    "move": (0.82, 0.12, 0.8, 1.71, 0.74),
    "product": (3.79, 1.4, 3.0, 6.48, 5.19),
    "index": (1.57, 1.64, 2.56, 2.08, 1.52),
    "compare": (1.82, 0.37, 3.47, 0.39, 1.24),
    "select": (5.12, 9.45, 7.36, 7.95, 7.12),
    "popcount": (4.01, 4.33, 7.55, 4.64, 5.29),
    "mask": (3.0, 25.09, 3.0, 3.0, 3.0),
    "divide": (1.86, 1.26, 1.19, 2.73, 1.45),
    "turn": (9.14, 9.22, 5.73, 9.15, 8.76),
    "loop": (9.14, 9.22, 5.73, 9.15, 8.76),
    "branch": (8.6, 8.17, 9.34, 11.1, 9.08),
    "call": (11.61, 15.57, 8.55, 24.33, 11.61),
    "float": (6.85, 6.62, 3.0, 3.0, 6.85),
    "soft float": (3.0, 3.0, 7.36, 11.7, 5.93),
    "soft compare": (8.0, 8.0, 8.55, 16.97, 12.01),
}

_KINDS = {
    **dict.fromkeys(("add", "sub", "along"), "add"),
    **dict.fromkeys(("and", "or", "xor"), "logic"),
    **dict.fromkeys(("shl", "shr"), "shift"),
    **dict.fromkeys(("lt", "le", "eq", "ne"), "compare"),
    **dict.fromkeys(("div", "rem"), "divide"),
    **dict.fromkeys(("mask_to_bits", "bits_to_mask"), "mask"),
    **{op: op for op in ("load", "store", "select", "popcount", "call", "convert")},
    **{"mul": "multiply", "load_pair": "pair", "set": "move", "for": "loop", "if": "branch"},
}
_FREE = ("variable", "get", "stack", "hidden", "view", "offset", "broadcast")


def instructions(function: Function, target: Target) -> float:
    """Those of one call, with the functions that it calls."""
    return _weighed(tally(function, target, runs=True), INSTRUCTIONS, target)


def code_bytes(function: Function, target: Target) -> float:
    """Those of the function alone."""
    return _weighed(tally(function, target, runs=False), BYTES, target)


def tally(function: Function, target: Target, runs: bool) -> dict[str, float]:
    """How many instructions of each kind one call `runs`, or else how many the function has."""
    found: dict[str, float] = defaultdict(float)
    # Arithmetic on these alone is addressing, most of which the compiler moves out of loops.
    indices = set(function.parameters)

    def add(block: Sequence[Instruction], times: float) -> None:
        for each in block:
            is_index = all(term in indices or not term.name for term in each.operands)
            if each.result and (
                each.op == "for" or (is_index and each.op not in ("load", "load_pair", "get"))
            ):
                indices.add(each.result)
            for kind in _kinds(each, target, each.result in indices):
                found[kind] += times
            if each.op == "call" and runs:
                for kind, count in tally(each.detail, target, runs).items():
                    found[kind] += times * count
            repeats = times * _repeats(each) if runs else times
            found["turn"] += repeats * (each.op == "for")
            add(each.body, repeats)

    add(function.body, 1)
    return found


def _family(target: Target) -> int:
    """The column of the chip that it is most like. That of C source is the Cortex-M3's."""
    if target.triple.startswith("riscv"):
        return FAMILIES.index("riscv32")
    if target.special:
        return FAMILIES.index("cortex-m55" if target.integer_lanes > 1 else "cortex-m4")
    return FAMILIES.index("cortex-m3" if target.has_long_multiply else "cortex-m0")


def _weighed(counts: dict[str, float], table: _Table, target: Target) -> float:
    return sum(count * table[kind][_family(target)] for kind, count in counts.items())


def _kinds(instruction: Instruction, target: Target, is_index: bool) -> Iterator[str]:
    op, terms = instruction.op, (*instruction.operands, instruction.result)
    on_floats = any(term and term.type.kind == "float" for term in terms)
    takes_upper_word = op == "shr" and instruction.operands[0].type.bits == 64  # of a loaded pair
    if on_floats and op not in ("load", "store", "select", "set", *_FREE):
        is_arithmetic = op in ("add", "sub", "mul", "div", "multiply_add")
        kind = "float" if target.has_fpu else "soft float" if is_arithmetic else "soft compare"
        yield from (kind, kind) if op == "multiply_add" else (kind,)
    elif op in ("div", "rem") and _is_power_of_two(instruction.operands[1]):
        yield "index"
    elif op not in _FREE and not takes_upper_word:
        is_addressing = is_index and op in ("add", "sub", "mul", "shl", "shr", "and")
        if any(term and term.type.lanes > 1 for term in terms):
            yield "vector"
        yield "index" if is_addressing else _KINDS.get(op, "product")


def _is_power_of_two(term: Term) -> bool:
    return not term.name and int(term.constant).bit_count() == 1


def _repeats(instruction: Instruction) -> float:
    """How often its body runs. A condition that says nothing of itself holds half of the time."""
    if instruction.op in ("for", "if") and instruction.detail is not None:
        return instruction.detail
    if instruction.op == "for" and not any(term.name for term in instruction.operands):
        return len(range(*(term.constant for term in instruction.operands)))
    return 0.5 if instruction.op == "if" else 1
