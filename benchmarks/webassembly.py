"""Time a model's WebAssembly bundle in Node beside the host's kernels: one sample, one thread.

python benchmarks/webassembly.py [MODEL...] [--peer node_modules/onnxruntime-web]

With `--peer`, onnxruntime-web runs the same shapes in int8, in turns with the bundle.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import signbit
from signbit import export
from signbit.bench import timing
from signbit.bench.peers import Peers
from signbit.cli import display
from signbit.compiler.codegen import targets

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from device_graphs import conv64
from random_graphs import random_input

ROUNDS = 15  # of which the median counts
SECONDS_A_ROUND = 0.05

# The first rounds are dropped, since Node starts with its quick compiler's code.
TIMER = """
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { load, inputShape, inputType } from "./net.mjs";

const [rounds, milliseconds, peer] = process.argv.slice(2);
const bytes = new Uint8Array(readFileSync("sample"));
const sample = inputType === "uint8" ? bytes : new Float32Array(bytes.buffer);
const model = await load();
const calls = [() => model.run(sample)];
if (peer) {
  const ort = createRequire(import.meta.url)(peer);
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(readFileSync("int8.onnx"));
  const x = new ort.Tensor(Float32Array.from(sample), [1, ...inputShape]);
  calls.push(() => session.run({ [session.inputNames[0]]: x }));
}
for (let round = -10; round < rounds; round++) {
  const seconds = [];
  for (const call of calls) {
    let count = 0, start = performance.now();
    for (; performance.now() - start < milliseconds; count++) await call();
    seconds.push((performance.now() - start) / count / 1000);
  }
  if (round >= 0) console.log(...seconds);
}
"""


def seconds(model: signbit.Model, peer: Path | None) -> list[float]:
    """The time of one call on the host, in WebAssembly, and in the peer."""
    x = random_input(model.graph, 1)
    (host,) = timing.compare("", 1, 1, {"": lambda: model(x)}, ROUNDS * SECONDS_A_ROUND)
    with tempfile.TemporaryDirectory() as folder:
        export.write(model, "wasm", folder)
        x.tofile(Path(folder, "sample"))
        Path(folder, "time.mjs").write_text(TIMER)
        command = ["node", "time.mjs", str(ROUNDS), str(1000 * SECONDS_A_ROUND)]
        if peer:
            Path(folder, "int8.onnx").write_bytes(Peers(model.graph).int8)
            command.append(str(peer.resolve()))
        printed = subprocess.check_output(command, cwd=folder, text=True)
    return [host.seconds, *np.median(np.loadtxt(printed.splitlines(), ndmin=2), axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default Conv-64 with random weights")
    parser.add_argument("--peer", type=Path, help="the folder of the npm package onnxruntime-web")
    arguments = parser.parse_args()
    graphs = {path: signbit.load(path).graph for path in arguments.models}
    rows = []
    for name, graph in (graphs or {"Conv-64": conv64()}).items():
        host, wasm, *peer = seconds(signbit.Model(graph, threads=1), arguments.peer)
        ratios = wasm / host, *(each / wasm for each in peer)
        rows.append(
            (name, f"{host * 1e6:,.1f}", f"{wasm * 1e6:,.1f}", *(f"{r:.1f}" for r in ratios))
        )
    headers = "model", f"host ({targets.host().name}), µs", "WebAssembly, µs", "over the host's"
    display.table([*headers, *["int8's over it"] * bool(arguments.peer)], rows)


if __name__ == "__main__":
    main()
