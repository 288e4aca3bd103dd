"""`signbit bench`."""

import json
from typing import Annotated, Any

import typer

from signbit.cli import display
from signbit.cli.options import Device


def bench(
    model: Annotated[
        str | None,
        typer.Argument(help="A model file, or the name of a standard network. [default: all]"),
    ] = None,
    batch: Annotated[
        list[int] | None, typer.Option(min=1, help="A batch size; repeat it for more.")
    ] = None,
    threads: Annotated[
        list[int] | None, typer.Option(min=1, help="A number of threads; repeat it for more.")
    ] = None,
    train: Annotated[bool, typer.Option("--train", help="Time training steps.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Time each kernel too.")] = False,
    device: Device = "cpu",
    seconds: Annotated[float, typer.Option(min=0, help="The time for each figure.")] = 1.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Time a model beside the same shapes in float32 and int8, on the peers that are installed."""
    from signbit.bench import Settings, run

    settings = Settings(model, batch or (), threads or (), train, profile, device, seconds)
    report: dict[str, Any] = {"machine": settings.machine()}
    if not as_json:
        display.say(report["machine"])
    for section, title, rows in run(settings):
        report.setdefault(section, []).extend(row._asdict() for row in rows)
        if not as_json:
            headers, cells = _TABLES[section]
            display.say(f"\n{title}")
            display.table(headers, map(cells, rows), left=2 if section == "profile" else 1)
    if as_json:
        print(json.dumps(report, indent=2))


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


_TABLES: dict[str, Any] = {
    "times": (
        ("engine", "time", "times signbit's"),
        lambda row: (row.engine, _duration(row.seconds), f"{row.ratio:.2f}"),
    ),
    "profile": (
        ("layer", "kernel", "time a sample", "10^9 multiply-adds/s"),
        lambda row: (
            row.layer,
            row.kernel,
            _duration(row.seconds),
            f"{row.rate / 1e9:,.0f}" if row.rate else "",
        ),
    ),
    "memory": (
        ("engine", "saved for backward", "peak"),
        lambda row: (
            row.engine,
            f"{row.saved_bytes / 1e6:.1f} MB",
            f"{row.peak_bytes / 1e6:.0f} MB",
        ),
    ),
}
