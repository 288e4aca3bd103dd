"""Checking what was asked for, and gathering a bundle's files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from signbit.compiler.codegen import Target, targets
from signbit.compiler.codegen.chips import find_chip
from signbit.compiler.plan.launches import Plan
from signbit.compiler.plan.program import generate
from signbit.errors import needs_extra, require
from signbit.export import footprint, machine_code, sources
from signbit.export.destination import write_files
from signbit.export.footprint import Footprint
from signbit.graph import Graph, file

FORMATS = {"onnx": ".onnx", "qonnx": ".onnx", "safetensors": ".safetensors"}  # with their suffixes
TARGETS = (*targets.DEVICES, *FORMATS)

# Whose sizes stand in for those of C source, which depend on the compiler.
_LIKE_PORTABLE = targets.DEVICES["cortex-m4"]["hard"]


class Frozen(Protocol):
    """A `signbit.Model`."""

    graph: Graph


@dataclass(frozen=True)
class Bundle:
    """The files that were written and, for a device, the memory that the model needs there."""

    files: tuple[Path, ...]
    footprint: Footprint | None = None


def write(
    model: Frozen | Graph,
    target: str,
    out: str | os.PathLike[str],
    name: str = "net",
    *,
    float_abi: str | None = None,
    flash: int | str | None = None,
    ram: int | str | None = None,
    overwrite: bool = False,
) -> Bundle:
    """Write `model` for a chip or one of `TARGETS` into the folder `out`, as files named `name`.

    >>> write(model, "cortex-m4", "firmware/net", float_abi="softfp", flash="256K", ram=16384)

    A model that needs more than `flash` or `ram` bytes is refused, and nothing is written.
    So is replacing a file of your own, or an edited one, unless you ask to `overwrite` it.
    """
    graph, out = model if isinstance(model, Graph) else model.graph, Path(out)
    if target in FORMATS:
        require(
            float_abi is None and flash is None and ram is None,
            f"a float ABI and limits on flash and RAM are for devices, and {target} is a format.",
        )
        require(
            re.fullmatch(r"\w[\w. +-]*", name),
            f"the name {name!r} is no plain file name. Use letters, digits, '_', '-' and '.'.",
        )
        content = _format_file(graph, target)
        return Bundle(write_files(out, name, {FORMATS[target]: content}, overwrite))
    chip = find_chip(target, float_abi, others=tuple(FORMATS))
    require(
        re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII),
        f"the name {name!r} cannot start an identifier. Use up to 63 ASCII letters, digits and "
        "underscores, with a letter first.",
    )
    limits = footprint.parse_size(flash, "flash"), footprint.parse_size(ram, "RAM")
    contents, needs = _device_files(graph, chip.target, name)
    needs.check(*limits)
    files = {
        ending: content.encode() if isinstance(content, str) else content
        for ending, content in contents.items()
    }
    return Bundle(write_files(out, name, files, overwrite), needs)


def footprint_of(graph: Graph, target: Target) -> Footprint:
    """What `write` would report, with nothing written."""
    return _device_files(graph, target, "net")[1]


def _device_files(
    graph: Graph, target: Target, name: str
) -> tuple[dict[str, str | bytes], Footprint]:
    """Each file's contents by what follows `name` in its own name, and the model's needs."""
    program = generate(Plan(graph, target, 1), shared=False)
    is_source = target == targets.PORTABLE
    code = machine_code.build(program, _LIKE_PORTABLE if is_source else target, name)
    needs = footprint.measure(graph, program, code, is_estimate=is_source)
    texts = sources.Sources(graph, program, target, name)
    if target == targets.WASM:
        return {".wasm": code.file, **texts.for_javascript(len(code.file))}, needs
    library = {".c": texts.kernels()} if is_source else {".o": code.file}
    return {**library, **texts.for_c()}, needs


def _format_file(graph: Graph, target: str) -> bytes:
    if target == "safetensors":
        return file.to_bytes(graph)
    with needs_extra("onnx", "writing ONNX"):
        from signbit.export import onnx
    return onnx.to_proto(graph, "qonnx" if target == "qonnx" else "onnx").SerializeToString()
