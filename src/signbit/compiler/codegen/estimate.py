"""About how many instructions a function runs on a microcontroller, and its size, with no compiler.

Each of the builder's instructions is of a *kind*. The tables say how many machine instructions, and
how many bytes of code, each kind becomes. `benchmarks/calibrate.py` fits them to counts under QEMU.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from signbit.compiler.codegen.ir import Function, Instruction, Term
from signbit.compiler.codegen.targets import Target

FAMILIES = ("cortex-m4", "cortex-m55", "cortex-m0", "riscv32")  # the tables' columns
_Table = dict[str, tuple[float, ...]]
INSTRUCTIONS: _Table = {
    "load": (1.01, 0.93, 0.74, 0.65),
    "store": (0.65, 0.35, 0.93, 1.08),
    "add": (0.79, 0.79, 1.51, 1.28),
    "logic": (0.97, 0.95, 1.43, 1.28),
    "shift": (0.42, 0.6, 1.4, 0.61),
    "multiply": (0.44, 0.11, 0.97, 1.44),
    "pair": (1.04, 1.0, 1.0, 1.0),
    "vector": (0.0, 0.38, 0.0, 0.0),
    "convert": (0.38, 0.46, 0.0, 0.0),
    "move": (0.32, 0.38, 0.67, 0.88),
    "product": (0.67, 1.2, 1.0, 1.0),
    "index": (0.16, 0.22, 1.11, 0.0),
    "compare": (1.04, 1.11, 1.02, 1.0),
    "select": (0.85, 0.71, 0.98, 0.88),
    "popcount": (5.33, 5.38, 12.54, 4.81),
    "mask": (9.0, 11.73, 9.0, 9.0),
    "divide": (0.97, 0.97, 31.96, 1.0),
    "turn": (1.62, 1.12, 2.11, 2.2),
    "loop": (1.41, 1.2, 1.7, 2.16),
    "branch": (1.25, 1.36, 1.06, 1.21),
    "call": (7.72, 6.99, 7.98, 8.28),
    "float": (1.23, 1.25, 1.0, 1.0),
    "soft float": (40, 40, 70, 70),
    "soft compare": (25, 25, 35, 30),  # or a conversion
}
BYTES: _Table = {
    "load": (3.98, 3.14, 2.66, 3.85),
    "store": (2.09, 2.31, 2.52, 3.58),
    "add": (2.32, 0.04, 2.21, 3.38),
    "logic": (3.39, 1.94, 3.38, 4.6),
    "shift": (1.65, 5.29, 3.1, 2.56),
    "multiply": (2.37, 4.04, 1.51, 3.31),
    "pair": (3.97, 2.65, 3.0, 3.0),
    "vector": (3.0, 2.19, 3.0, 3.0),
    "convert": (0.48, 2.19, 0.09, 0.0),
    "move": (0.7, 0.0, 1.2, 2.71),
    "product": (3.88, 0.76, 3.0, 4.67),
    "index": (2.03, 2.45, 3.1, 2.73),
    "compare": (3.48, 3.05, 4.01, 4.91),
    "select": (4.21, 6.17, 4.9, 4.2),
    "popcount": (3.26, 3.27, 4.41, 3.38),
    "mask": (3.0, 7.48, 3.0, 3.0),
    "divide": (2.34, 1.71, 1.66, 2.94),
    "turn": (6.64, 8.17, 4.23, 5.57),
    "loop": (6.64, 8.17, 4.23, 5.57),
    "branch": (7.34, 7.84, 6.74, 8.21),
    "call": (7.22, 8.85, 6.33, 11.4),
    "float": (6.48, 6.85, 3.0, 3.0),
    "soft float": (3.0, 3.0, 7.74, 11.46),
    "soft compare": (8, 8, 8, 14),
}

_KINDS = {
    **dict.fromkeys(("add", "sub"), "add"),
    **dict.fromkeys(("and", "or", "xor"), "logic"),
    **dict.fromkeys(("shl", "shr"), "shift"),
    **dict.fromkeys(("lt", "le", "eq", "ne"), "compare"),
    **dict.fromkeys(("div", "rem"), "divide"),
    **dict.fromkeys(("mask_to_bits", "bits_to_mask"), "mask"),
    **{op: op for op in ("load", "store", "select", "popcount", "call")},
    **{
        "mul": "multiply",
        "load_pair": "pair",
        "convert": "convert",
        "set": "move",
        "along": "add",
        "for": "loop",
        "if": "branch",
    },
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
    """The column of the chip that it is most like. That of C source is the Cortex-M4's."""
    if target.triple.startswith("riscv"):
        return FAMILIES.index("riscv32")
    if target.integer_lanes > 1:
        return FAMILIES.index("cortex-m55")
    return FAMILIES.index("cortex-m4" if target.has_long_multiply else "cortex-m0")


def _weighed(counts: dict[str, float], table: _Table, target: Target) -> float:
    return sum(count * table[kind][_family(target)] for kind, count in counts.items())


def _kinds(instruction: Instruction, target: Target, is_index: bool) -> Iterator[str]:
    op, terms = instruction.op, (*instruction.operands, instruction.result)
    on_floats = any(term and term.type.kind == "float" for term in terms)
    if on_floats and op not in ("load", "store", "select", "set", *_FREE):
        soft = (
            "soft float" if op in ("add", "sub", "mul", "div", "multiply_add") else "soft compare"
        )
        yield from ["float" if target.has_fpu else soft] * (1 + (op == "multiply_add"))
    elif op in ("div", "rem") and _is_power_of_two(instruction.operands[1]):
        yield "index"
    elif op not in _FREE and not (op == "shr" and instruction.operands[0].type.bits == 64):
        is_addressing = is_index and op in ("add", "sub", "mul", "shl", "shr", "and")
        yield from ["vector"] * any(term and term.type.lanes > 1 for term in terms)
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
