"""Checking what was asked for, and gathering a bundle's files."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from signbit.compiler.codegen import Target, targets
from signbit.compiler.codegen.chips import find_chip
from signbit.compiler.plan.launches import Plan
from signbit.compiler.plan.program import Program, generate
from signbit.errors import needs_extra, require
from signbit.export import footprint, machine_code
from signbit.export.c_sources import CSources
from signbit.export.destination import write_files
from signbit.export.footprint import Footprint
from signbit.export.javascript import JavaScriptSources
from signbit.export.library import check_name, library_files
from signbit.export.stream import StreamCode
from signbit.graph import Graph, file

FORMATS = {"onnx": ".onnx", "qonnx": ".onnx", "safetensors": ".safetensors"}  # with their suffixes
TARGETS = (*targets.DEVICES, *FORMATS)


class Frozen(Protocol):
    """A `signbit.Model`."""

    graph: Graph


@dataclass(frozen=True)
class Bundle:
    """The files that were written and, for a device, the memory that the model needs there."""

    files: tuple[Path, ...]
    footprint: Footprint | None = None
    signature: str | None = None  # of an updatable bundle; its weights fit any with the same


def write(
    model: Frozen | Graph,
    target: str,
    out: str | os.PathLike[str],
    name: str = "net",
    *,
    library: bool = False,
    updatable: bool = False,
    float_abi: str | None = None,
    flash: int | str | None = None,
    ram: int | str | None = None,
    overwrite: bool = False,
) -> Bundle:
    """Write `model` for a chip or one of `TARGETS` into the folder `out`, as files named `name`.

    >>> write(model, "cortex-m4", "firmware/net", float_abi="softfp", flash="256K", ram=16384)

    A `library` is a folder for firmware's build systems, with examples. An `updatable` bundle can
    take new weights while it runs, from the file `<name>.weights` of a later export.

    A model that needs more than `flash` or `ram` bytes is refused, and nothing is written.
    So is replacing a file of your own, or an edited one, unless you ask to `overwrite` it.
    """
    graph, out = model if isinstance(model, Graph) else model.graph, Path(out)
    chip = None if target in FORMATS else find_chip(target, float_abi, others=tuple(FORMATS))
    is_for_c = chip and not chip.target.is_webassembly
    for option, is_given in (("--library", library), ("--updatable", updatable)):
        require(is_for_c or not is_given, f"{option} is for targets that C calls, not {target}.")
    if not chip:
        require(
            float_abi is None and flash is None and ram is None,
            f"a float ABI and limits on flash and RAM are for devices, and {target} is a format.",
        )
        require(
            re.fullmatch(r"\w[\w. +-]*", name),
            f"the name {name!r} is no plain file name. Use letters, digits, '_', '-' and '.'.",
        )
        content = _format_file(graph, target)
        return Bundle(write_files(out, name, {name + FORMATS[target]: content}, overwrite))
    require(
        re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII),
        f"the name {name!r} cannot start an identifier. Use up to 63 ASCII letters, digits and "
        "underscores, with a letter first.",
    )
    if library:
        check_name(name)
    limits = footprint.parse_size(flash, "flash"), footprint.parse_size(ram, "RAM")
    device = replace(chip.target, is_updatable=updatable)
    program, stream = _generated(graph, device, name)
    code = machine_code.build(program, device, name, stream)
    needs = footprint.measure(graph, device, program, stream, code)
    needs.check(*limits)
    if device.is_webassembly:
        contents = JavaScriptSources(graph, program, device, name, stream).files(code)
        return Bundle(write_files(out, name, contents, overwrite), needs)
    texts = CSources(graph, program, device, name, stream)
    texts = texts.with_weights(code) if updatable else texts
    contents = library_files(texts, chip, code) if library else texts.files(code)
    contents[f"{name}.weights"] = texts.weights.content if texts.weights else None
    signature = texts.weights.signature if texts.weights else None
    return Bundle(write_files(out, name, contents, overwrite), needs, signature)


def measure(
    model: Frozen | Graph, target: str, *, float_abi: str | None = None, exact: bool = True
) -> Footprint:
    """The flash and RAM that `write` would report, and the predicted instructions.

    >>> measure(model, "cortex-m4", exact=False).instructions

    Without `exact`, a microcontroller's code and stack are predicted too, and nothing is compiled.
    """
    graph = model if isinstance(model, Graph) else model.graph
    device = find_chip(target, float_abi).target
    program, stream = _generated(graph, device, "net")
    compiles = exact or not device.is_microcontroller
    code = machine_code.build(program, device, "net", stream) if compiles else None
    return footprint.measure(graph, device, program, stream, code)


def _generated(graph: Graph, target: Target, name: str) -> tuple[Program, StreamCode | None]:
    program = generate(Plan(graph, target, 1), shared=False)
    return program, StreamCode.of(graph, target, name, footprint.workspace_bytes(program))


def _format_file(graph: Graph, target: str) -> bytes:
    if target == "safetensors":
        return file.to_bytes(graph)
    with needs_extra("onnx", "writing ONNX"):
        from signbit.export import onnx
    return onnx.to_proto(graph, "qonnx" if target == "qonnx" else "onnx").SerializeToString()
