"""`signbit train`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from signbit import training
from signbit.cli import display
from signbit.cli.options import (
    Bits,
    Case,
    Decimal,
    FloatAbi,
    Ignore,
    Keep,
    Label,
    Layout,
    Normal,
    Sheet,
)
from signbit.errors import require
from signbit.training.recipes import Recipe, parse_changes

_TABLE_ROWS = 40  # `signbit eval` shows longer ones


def train(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE", help="A name from `signbit recipes`, or a TOML file.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the model, log and checkpoint.")],
    data: Annotated[
        Path | None,
        typer.Option(help="A folder, a file or a data set's name. Default: the recipe's data set."),
    ] = None,
    label: Label = None,
    decimal: Decimal = None,
    ignore: Ignore = None,
    keep: Keep = None,
    case: Case = None,
    layout: Layout = None,
    bits: Bits = None,
    sheet: Sheet = None,
    normal: Normal = None,
    start: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="Fine-tune a trained model.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(help="How many epochs. The rate schedule stretches to fit.")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="CHIP", help="Search for the best network that fits this chip."),
    ] = None,
    flash: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Its flash for the model, such as 32K.")
    ] = None,
    ram: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Its RAM for the model, such as 8K.")
    ] = None,
    instructions: Annotated[
        str | None, typer.Option(metavar="COUNT", help="The most for one sample, such as 1M.")
    ] = None,
    float_abi: FloatAbi = None,
    effort: Annotated[
        float | None,
        typer.Option(help="How many times the recipe's epochs the search may take. Default: 4."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda or cuda:N. A GPU by default, if there is one.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier run in the folder.")
    ] = False,
) -> None:
    """Train a network by a recipe, and write OUT/model.safetensors."""
    from signbit.data import ReadOptions, sources
    from signbit.training.search import trials

    options = ReadOptions(
        decimal, ignore or (), keep or (), case, layout, bits, sheet, normal or ()
    )
    changes = parse_changes(settings or ()) | ({} if epochs is None else {"epochs": epochs})
    changes |= {} if start is None else {"start": str(start)}
    chosen = Recipe.load(recipe, **changes)
    budget = _budget(
        target, flash=flash, ram=ram, instructions=instructions, float_abi=float_abi, effort=effort
    )
    if data is not None:
        sources.check(data, label, chosen.kind, chosen.task, options)  # torch is slow to import

    def adopt(in_use: Recipe) -> None:
        nonlocal chosen
        if in_use != chosen.for_task(in_use.task):
            display.say("going on with the settings that the run began with")
        chosen = in_use

    # Under torchrun, one process speaks for all.
    display.console.quiet = os.environ.get("RANK", "0") != "0"
    try:
        with display.progress("searching" if budget else "training") as advance:
            result = training.train(
                chosen,
                data,
                out,
                label=label,
                options=options,
                budget=budget,
                device=device,
                resume=resume,
                overwrite=overwrite,
                on_recipe=adopt,
                on_data=lambda dataset: display.say(dataset.summary()),
                on_note=lambda note: display.say(f"fine-tuning {chosen.start} with {note}"),
                on_step=advance,
                on_epoch=lambda epoch: display.say(describe_epoch(epoch, chosen.epochs)),
                on_trial=lambda trial: display.say(trials.describe(trial, chosen.task)),
            )
    except training.Interrupted as stop:
        display.warn(stop)
        raise typer.Exit(128 + stop.signal_number) from None

    if result.trials:
        header, *tried = trials.table(result.trials, chosen.task)
        display.table(header, tried, left=2)
    path, best = out / "model.safetensors", result.best
    display.say(f"saved epoch {best.epoch} as {path}")
    splits = [measures for measures in (result.validation, result.test) if measures]
    if splits and len(rows := splits[-1].table()) <= _TABLE_ROWS:
        display.table((f"{splits[-1].split} {rows[0][0]}", *rows[0][1:]), rows[1:])
    for measures in splits:
        for figure in reversed(measures.figures()):  # the headline last
            display.say(f"{measures.split} {figure}")


def _budget(target: str | None, **options: Any) -> "training.Budget | None":
    given = {name: value for name, value in options.items() if value is not None}
    require(target is not None or not given, "a budget needs a chip, such as --target cortex-m4.")
    return None if target is None else training.Budget(target, **given)


def describe_epoch(epoch: training.Epoch, epochs: int) -> str:
    """An epoch's figures on one line."""
    error = epoch.validation_error
    validation = "" if error is None else f"  validation error {error:6.2%}"
    return (
        f"epoch {epoch.epoch:{len(str(epochs))}}/{epochs}  loss {epoch.loss:.4f}  "
        f"error {epoch.error:6.2%}{validation}  {epoch.seconds:.1f} s"
    )
