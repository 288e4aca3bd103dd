"""`signbit summary`."""

import dataclasses
import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from signbit.cli import display
from signbit.cli.footprint import show_footprint
from signbit.cli.options import FloatAbi, ModelPath
from signbit.errors import require

if TYPE_CHECKING:
    from signbit.report.summary import LayerSummary, Summary, Total

_LEGEND = (
    "Figures are for one sample. Exact: no rounding up to here, so the result equals the trained "
    "network's. Bytes: the packed activations that pass between layers. "
    "Distinct: the share of binary filters that differ, counted per input channel."
)


def summary(
    model: ModelPath,
    target: Annotated[
        str | None,
        typer.Option(help="Show the flash, RAM and instructions on this device or chip instead."),
    ] = None,
    float_abi: FloatAbi = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a model's layers, kernels, size, work and estimated energy."""
    from signbit.report.summary import summarize_file

    if target is not None:
        _show_on_device(model, target, float_abi, as_json)
        return
    require(float_abi is None, "--float-abi needs --target, such as --target cortex-m4.")
    found = summarize_file(model)
    if as_json:
        print(json.dumps(dataclasses.asdict(found)))
    else:
        _show(found)


def _show_on_device(model: Path, target: str, float_abi: str | None, as_json: bool) -> None:
    from signbit import api, export

    needs = export.measure(api.read_graph(model), target, float_abi=float_abi)
    if as_json:
        totals = {"flash": needs.flash, "ram": needs.ram, "instructions": needs.instructions}
        print(json.dumps(totals | dataclasses.asdict(needs)))
    else:
        show_footprint(needs)


def _show(found: "Summary") -> None:
    total = found.total
    ports = [f"{x.name} {x.dtype} {_shape(x.shape)}" for x in found.inputs]
    ports += [f"{x.name} {_shape(x.shape)}" for x in found.outputs]
    display.say(", ".join(ports))
    if sound := found.front_end:
        display.say(
            f"made from int16 sound at {sound.rate:,} Hz: {sound.bands} mel bands of "
            f"{sound.frame} samples, every {sound.hop}"
        )
    display.say(f"file {found.file_bytes:,} bytes\n")

    ops = [(each.name, each.op, each.kernel, *_result(each)) for each in found.layers]
    ops.append(("total", "", "", *_result(total)))
    display.table(["layer", "op", "kernel", "exact", "bytes"], ops, left=4)
    display.say()

    weighted = [each for each in found.layers if each.operands]
    work = [(each.name, each.operands, *_work(each)) for each in weighted]
    work.append(("total", "", *_work(total)))
    display.table(["layer", "operands", "weight bits", "mult-adds", "distinct"], work, left=2)
    for operands, count in total.multiply_adds_by_operands.items():
        display.say(f"  {operands}: {count:,} multiply-adds ({count / total.multiply_adds:.1%})")
    for each in weighted:
        if each.on_floats:
            reason = f"{each.name} runs on floats: {each.on_floats}."
            for line in textwrap.wrap(reason, 78, subsequent_indent="  "):
                display.say(f"  {line}")
    display.say()

    energies = [(each.name, *_energy(each)) for each in weighted]
    energies.append(("total", *_energy(total)))
    display.table(["estimated energy", "frozen", "float32", "int8"], energies)
    for note in (_LEGEND, found.energy_assumptions):
        display.say("\n" + textwrap.fill(note, 79))


def _shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _result(row: "LayerSummary | Total") -> tuple[str, str]:
    return "yes" if row.exact else "no", f"{row.activation_bytes:,}" if row.activation_bytes else ""


def _work(row: "LayerSummary | Total") -> tuple[str, str, str]:
    distinct = "" if row.distinct_filters is None else f"{row.distinct_filters:.0%}"
    return f"{row.weight_bits:,}", f"{row.multiply_adds:,}", distinct


def _energy(row: "LayerSummary | Total") -> list[str]:
    assert row.energy_pj is not None
    return [f"{picojoules / 1e3:,.1f} nJ" for picojoules in dataclasses.astuple(row.energy_pj)]
