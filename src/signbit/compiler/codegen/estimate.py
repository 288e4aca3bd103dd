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
    "load": (1, 1, 1, 1),
    "store": (1, 1, 1, 1),
    "add": (1, 1, 1, 1),
    "logic": (1, 1, 1, 1),
    "shift": (0.4, 0.4, 1, 1),
    "multiply": (0.3, 0.3, 1, 1),
    "pair": (1, 1, 1, 1),
    "vector": (0, 0, 0, 0),
    "convert": (0.2, 0.2, 0.2, 0.2),
    "move": (0.2, 0.2, 0.2, 0.2),
    "product": (1, 1, 1, 1),
    "index": (0.2, 0.2, 0.2, 0.2),
    "compare": (1, 1, 1, 1),
    "select": (1, 1, 1, 1),
    "popcount": (12, 12, 15, 15),
    "mask": (9, 9, 9, 9),
    "divide": (1, 1, 50, 1),
    "turn": (3, 3, 3, 2),
    "loop": (2, 2, 2, 2),
    "branch": (1, 1, 1, 1),
    "call": (8, 8, 8, 8),
    "float": (1, 1, 1, 1),
    "soft float": (30, 30, 70, 70),
}
BYTES: _Table = dict.fromkeys(INSTRUCTIONS, (3, 3, 3, 3))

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
        yield from ["float" if target.has_fpu else "soft float"] * (1 + (op == "multiply_add"))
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
