"""Checking what was asked for, and writing a bundle's files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from signbit.codegen import Target, targets
from signbit.errors import SignbitError, require
from signbit.export import footprint, machine_code, sources
from signbit.export.footprint import Footprint
from signbit.extras import needs_extra
from signbit.files import replacing
from signbit.graph import Graph, file
from signbit.runtime.plan import Plan
from signbit.runtime.program import generate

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
) -> Bundle:
    """Write `model` for one of `TARGETS` into the folder `out`, in files that start with `name`.

    >>> write(model, "cortex-m4", "firmware/net", float_abi="softfp", flash="256K", ram=16384)

    A model that needs more than `flash` or `ram` bytes is refused, and nothing is written.
    """
    graph, out = model if isinstance(model, Graph) else model.graph, Path(out)
    require(target in TARGETS, f"there is no target {target!r}. Choose from: {', '.join(TARGETS)}.")
    if target in FORMATS:
        require(
            float_abi is None and flash is None and ram is None,
            f"a float ABI and limits on flash and RAM are for devices, and {target} is a format.",
        )
        return _write_format(graph, target, out, name)
    require(
        re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII),
        f"the name {name!r} cannot start an identifier. Use up to 63 ASCII letters, digits and "
        "underscores, with a letter first.",
    )
    limits = footprint.parse_size(flash, "flash"), footprint.parse_size(ram, "RAM")
    contents, needs = _device_files(graph, _device(target, float_abi), name)
    needs.check(*limits)
    _make_folder(out)
    for ending, content in contents.items():
        with replacing(out / (name + ending)) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
    return Bundle(tuple(out / (name + ending) for ending in contents), needs)


def _device(name: str, float_abi: str | None) -> Target:
    variants = targets.DEVICES[name]
    if float_abi is None:
        return next(iter(variants.values()))
    choices = f"Choose from: {', '.join(variants)}." if all(variants) else "It needs none."
    require(float_abi in variants, f"{name} has no float ABI {float_abi!r}. {choices}")
    return variants[float_abi]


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


def _write_format(graph: Graph, target: str, out: Path, name: str) -> Bundle:
    require(
        re.fullmatch(r"\w[\w. +-]*", name),
        f"the name {name!r} is no plain file name. Use letters, digits, '_', '-' and '.'.",
    )
    path = out / (name + FORMATS[target])
    _make_folder(out)
    if target == "safetensors":
        file.save(graph, path)
    else:
        with needs_extra("onnx", "writing ONNX"):
            from signbit import onnx
        onnx.write(graph, path, "qonnx" if target == "qonnx" else "onnx")
    return Bundle((path,))


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SignbitError(f"cannot make the folder {path}: {error.strerror}.") from error
