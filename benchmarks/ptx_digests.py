"""Digests of the PTX of every kernel that `signbit bench --device cuda [--train]` launches.

python benchmarks/ptx_digests.py [--only TEXT] [--against FILE | --save FILE]

It needs Triton but no GPU. By default it compares with ptx_digests.json, the record of what has run
on an H100, and fails if a kernel is not in it. A digest depends on Triton's version, and on no
name, path or line number of ours.
"""

import argparse
import hashlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends.nvidia.compiler import CUDABackend

from signbit import nn
from signbit.backends.cuda.layout import Encoding
from signbit.backends.cuda.program import GpuProgram
from signbit.backends.cuda.training import real
from signbit.bench import cuda, networks
from signbit.bench.cases import CASES
from signbit.graph import Graph
from signbit.nn import backend

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from without_gpu import compiled_for

RECORD = Path(__file__).with_suffix(".json")
ARCHITECTURE = 90
PRODUCT = f"{cuda.PRODUCT_SIZE}^3 product"
BATCHES = {"Conv-128": (1, 1024), "MLP-4096": (1, 1024, 8192), PRODUCT: (cuda.PRODUCT_SIZE,)}
TRAINED = ("Conv-128", "MLP-4096")


def workloads() -> Iterator[tuple[str, Callable[[], None]]]:
    """Each row of the benchmark, with a function that launches its kernels."""
    for name, batches in BATCHES.items():
        for batch in batches:
            for encoding in Encoding:
                title = f"{name}, batch {batch}, {encoding.instruction}"
                yield title, partial(infer, name, batch, encoding)
    for name in TRAINED:
        yield f"{name}, training", partial(train, name)


@cache
def graph_of(name: str) -> Graph:
    return cuda.product_graph(cuda.PRODUCT_SIZE) if name == PRODUCT else networks.named(name)


def infer(name: str, batch: int, encoding: Encoding) -> None:
    graph = graph_of(name)
    dtype = torch.uint8 if graph.input.is_whole else torch.float32
    x = torch.empty((batch, *graph.input.shape), dtype=dtype)
    GpuProgram(graph, encoding, x.device)(x)


def train(name: str) -> None:
    """One step as `signbit.bench.cuda_training` takes it, with CPU tensors in the GPU's place."""
    case = CASES[name]
    net: Any = case.build()
    net.to(memory_format=torch.channels_last)
    optimizer = case.optimizer(net.parameters(), lr=torch.tensor(1e-3))
    x, labels = torch.zeros(case.batch_shape), torch.zeros(case.batch_shape[0], dtype=torch.int64)
    with (
        mock.patch.dict(backend.BACKENDS, cpu=backend.BACKENDS["cuda"]),
        mock.patch.object(real, "gradients", partial(empty_gradients, real.gradients)),
    ):
        with torch.autocast("cpu", torch.bfloat16):
            loss = nn.SquaredHingeLoss()(net(x), labels)
        loss.backward()
        optimizer.step()


def empty_gradients(gradients: Callable[..., Any], *args: Any) -> list[torch.Tensor | None]:
    """Tensors of the types that `gradients` gives on a GPU, which the next kernel depends on."""
    with mock.patch.object(torch.Tensor, "is_cuda", True):
        results = gradients(*(arg.to("meta") if torch.is_tensor(arg) else arg for arg in args))
    return [None if each is None else torch.empty_like(each, device="cpu") for each in results]


def digest(binary: Any) -> str:
    """A hash of a kernel's PTX, without its comments, its spacing and its name."""
    code = re.sub(r"//.*", "", binary.asm["ptx"])
    code = re.sub(rf"\b{binary.name}(?=\(|_param_)", "kernel", code)
    return hashlib.sha256(" ".join(code.split()).encode()).hexdigest()[:16]


def compile_kernels(launch: Callable[[], None]) -> list[Any]:
    """The distinct kernels that a function launches, in order, compiled only as far as PTX."""
    with (
        tempfile.TemporaryDirectory() as folder,  # keeps these out of Triton's usual cache
        mock.patch.dict(os.environ, TRITON_CACHE_DIR=folder, TRITON_DISABLE_LINE_INFO="1"),
        mock.patch.object(CUDABackend, "make_cubin", return_value=b""),
        compiled_for(ARCHITECTURE) as binaries,
    ):
        launch()
    return binaries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="take the rows whose titles hold this text")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--against", type=Path, default=RECORD, help="the record to compare with")
    action.add_argument("--save", type=Path, help="write a record instead of comparing")
    options = parser.parse_args()

    chosen = {title: launch for title, launch in workloads() if options.only in title}
    if not chosen:
        parser.error(f"no row's title holds {options.only!r}.")
    record = None if options.save else json.loads(options.against.read_text())
    if record and record["triton"] != triton.__version__:
        parser.error(
            f"{options.against} is for Triton {record['triton']}, and this is {triton.__version__}."
            " Install that version, or use --save before a change and --against after it."
        )

    digests: dict[str, list[str]] = {}
    for title, launch in chosen.items():
        binaries = compile_kernels(launch)
        digests[title] = [digest(binary) for binary in binaries]
        print(title, flush=True)
        for binary, found in zip(binaries, digests[title], strict=True):
            is_new = record and found not in record["digests"].get(title, [])
            print(f"  {found}  {binary.name}{'  (not in the record)' if is_new else ''}")

    if record is None:
        saved = {"triton": triton.__version__, "digests": digests}
        options.save.write_text(json.dumps(saved, indent=2) + "\n")
    elif changed := [title for title in digests if digests[title] != record["digests"].get(title)]:
        sys.exit(f"These differ from {options.against}: {'; '.join(changed)}")
    else:
        print(f"All {sum(map(len, digests.values()))} digests equal those in {options.against}.")


if __name__ == "__main__":
    main()
