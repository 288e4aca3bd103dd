"""Shapes that nothing was tuned for, beside float32 ONNX Runtime and OpenVINO.

python benchmarks/shapes.py layers|networks [--count 20] [--seed 0] [--threads 1]

`layers` times single binary layers of 64 or more channels and 10 million multiply-adds or more. It
sets the layer's kernel against the peer's call, and adds the ratio of whole calls on floats.
`networks` times whole calls on small and odd networks.
"""

import argparse

import numpy as np

import signbit
from signbit.bench import inference
from signbit.graph import INPUT, Draft, Graph, Tensor, Window, ops

SECONDS = 0.1
FLOAT_PEERS = ["ONNX Runtime float32", "OpenVINO float32"]


def stack(rng: np.random.Generator, shape: tuple[int, ...], *layers: tuple[int, Window]) -> Graph:
    draft = Draft(Tensor(shape))
    x = draft.add("sign", ops.Threshold.sign(shape[0]), INPUT)
    for filters, window in layers:
        weights = rng.random((filters, draft.tensors[x].channels, *window.size)) < 0.5
        x = draft.add(
            "sign", ops.Threshold.sign(filters), draft.add("layer", ops.Conv(weights, window), x)
        )
    return draft.finish(x)


def time_layer(rng: np.random.Generator) -> tuple[str, float]:
    while True:
        channels, filters = (int(rng.choice([64, 65, 100, 128, 333, 512, 1000])) for _ in range(2))
        side, batch = int(rng.choice([1, 7, 14, 33, 96])), int(rng.choice([1, 3, 64, 1000]))
        size, stride = (int(rng.choice(c)) if side > 1 else 1 for c in ([1, 3, 5], [1, 1, 2]))
        if 1e7 <= batch * channels * filters * (size * side / stride) ** 2 <= 2e9:
            break
    window = Window((size, size), (stride, stride), (1, 1), (size // 2,) * 2, (size // 2,) * 2)
    graph = stack(rng, (channels, side, side) if side > 1 else (channels,), (filters, window))
    (kernel,) = (row for row in inference.profile("", graph, batch, SECONDS) if row.rate)
    ours, theirs = call_times(graph, batch, threads=1)
    name = f"{channels} to {filters}, {size}x{size}/{stride} on {side}x{side}, batch {batch}"
    return f"{name} (whole call {theirs / ours:.1f}x)", theirs / (batch * kernel.seconds)


def time_network(rng: np.random.Generator, threads: int) -> tuple[str, float]:
    def widths(count: int) -> list[int]:
        return rng.choice([3, 8, 17, 32, 48, 100, 333], count).tolist()

    shape = [(6,), (100,), (6, 128), (1, 7, 7), (1, 28, 28), (3, 96, 96)][rng.integers(6)]
    stages, hidden = widths(rng.integers(1, 3)), widths(rng.integers(len(shape) == 1, 3))
    batch = int(rng.choice([1, 3, 64, 1000][: 2 if np.prod(shape) > 1000 else 4]))
    if len(shape) == 1:
        net, name = signbit.models.mlp(hidden, input_shape=shape), f"dense {hidden}"
    else:
        size = int(rng.choice([1, 3, 5]))
        net = signbit.models.convnet(stages, hidden=hidden, kernel_size=size, input_shape=shape)
        name = f"kernel {size} {stages}, dense {hidden}"
    dtype = rng.choice(["uint8", "float32"])
    graph = signbit.freeze(net, np.zeros((1, *shape), dtype)).graph
    ours, theirs = call_times(graph, batch, threads)
    return f"{name} on {dtype} {shape}, batch {batch}", theirs / ours


def call_times(graph: Graph, batch: int, threads: int) -> tuple[float, float]:
    """Ours, and the faster float32 engine's."""
    (rows,) = inference.measure("", graph, [batch], [threads], SECONDS, FLOAT_PEERS)
    return rows[0].seconds, min(row.seconds for row in rows[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=["layers", "networks"])
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1, help="for networks")
    arguments = parser.parse_args()
    is_layers = arguments.kind == "layers"
    rng, ratios = np.random.default_rng(arguments.seed), []
    for _ in range(arguments.count):
        name, ratio = time_layer(rng) if is_layers else time_network(rng, arguments.threads)
        print(f"{ratio:6.1f}x  {name}", flush=True)
        ratios.append(ratio)
    print(f"least {min(ratios):.1f}x, median {np.median(ratios):.1f}x the faster float32 engine")


if __name__ == "__main__":
    main()
