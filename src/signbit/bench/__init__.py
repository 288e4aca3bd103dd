"""Timing signbit beside its peers. Each module imports only the peers that it times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from signbit.api import load
from signbit.backends.cpu.cores import usable_cores
from signbit.bench import inference, networks
from signbit.bench.timing import Row
from signbit.errors import needs_extra, require

# What kind of rows they are ("times", "profile" or "memory"), their title, and the rows.
Section = tuple[str, str, Sequence[Any]]

_LARGE_NETWORKS = "Conv-128", "MLP-4096"


@dataclass(frozen=True)
class Settings:
    """`model` is a file or a standard network's name. What is left out takes its usual range."""

    model: str | None = None
    batches: Sequence[int] = ()
    threads: Sequence[int] = ()
    train: bool = False
    profile: bool = False
    device: str = "cpu"
    seconds: float = 1.0

    def machine(self) -> str:
        if self.device == "cpu":
            return inference.describe()
        with needs_extra("gpu", "timing a GPU"):
            from signbit.bench import cuda
        return cuda.describe(self.device)


def run(settings: Settings) -> Iterator[Section]:
    """The figures, as they are measured."""
    if settings.train:
        return _training(settings)
    return _cpu_inference(settings) if settings.device == "cpu" else _gpu_inference(settings)


def _graphs(model: str | None, standard: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for name in [model] if model else standard:
        is_file = name not in networks.NETWORKS and (Path(name).suffix or Path(name).exists())
        yield name, load(name).graph if is_file else networks.named(name)


def _thread_counts(settings: Settings) -> Sequence[int]:
    return settings.threads or sorted({1, usable_cores()})


def _times(rows: list[Row]) -> Section:
    task, batch, threads = rows[0][:3]
    on = {0: "", 1: ", 1 thread"}.get(threads, f", {threads} threads")  # none on a GPU
    return "times", f"{task}, batch {batch}{on}", rows


def _cpu_inference(settings: Settings) -> Iterator[Section]:
    batches, threads = settings.batches or (1, 64), _thread_counts(settings)
    for name, graph in _graphs(settings.model, list(networks.NETWORKS)):
        yield from map(_times, inference.measure(name, graph, batches, threads, settings.seconds))
        if settings.profile:
            for batch in batches:
                rows = inference.profile(name, graph, batch, settings.seconds)
                yield "profile", f"{name}, batch {batch}, kernel by kernel on one thread", rows


def _gpu_inference(settings: Settings) -> Iterator[Section]:
    from signbit.bench import cuda

    batches = settings.batches or (1, 1024)
    for name, graph in _graphs(settings.model, _LARGE_NETWORKS):
        for rows in cuda.measure(name, graph, batches, settings.device, settings.seconds):
            yield _times(rows)
    if not settings.model:
        yield _times(cuda.measure_product(settings.device, settings.seconds))


def _training(settings: Settings) -> Iterator[Section]:
    with needs_extra("train", "timing training"):
        from signbit.bench import cases, training
    require(not settings.batches, "each network trains at its recipe's batch size. Drop --batch.")
    usual = cases.USUAL_CASES if settings.device == "cpu" else _LARGE_NETWORKS
    for name in [settings.model] if settings.model else usual:
        require(name in cases.CASES, f"--train times {', '.join(cases.CASES)}, and not {name!r}.")
        if settings.device != "cpu":
            from signbit.bench import cuda_training

            yield _times(cuda_training.measure(name, settings.device, settings.seconds))
            continue
        yield from map(_times, training.measure(name, _thread_counts(settings), settings.seconds))
        if settings.model or name in _LARGE_NETWORKS:
            yield "memory", f"{name}, memory", training.weigh(name)
