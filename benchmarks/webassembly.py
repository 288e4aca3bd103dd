"""Time a model's WebAssembly bundle in Node beside the host's kernels: one sample, one thread.

python benchmarks/webassembly.py [MODEL...]
"""

import argparse
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import signbit
from signbit import export
from signbit.cli import display
from signbit.compiler.codegen import targets

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from device_graphs import conv64
from random_graphs import random_input

ROUNDS = 15  # of which the median counts

# The first rounds are dropped, since Node starts with its quick compiler's code.
TIMER = """
import {{ readFileSync }} from "node:fs";
import {{ load }} from "./net.mjs";
const model = await load();
const sample = new {array}(new Uint8Array(readFileSync("sample")).buffer);
for (let round = -5; round < {rounds}; round++) {{
  const start = performance.now();
  for (let call = 0; call < {calls}; call++) model.run(sample);
  if (round >= 0) console.log((performance.now() - start) / 1000);
}}
"""


def seconds(model: signbit.Model) -> tuple[float, float]:
    """The time of one call on the host, and in WebAssembly."""
    x = random_input(model.graph, 1)
    model(x)
    timer = timeit.Timer(lambda: model(x))
    calls, _ = timer.autorange()
    host = timer.repeat(ROUNDS, calls)
    with tempfile.TemporaryDirectory() as folder:
        export.write(model, "wasm", folder)
        x.tofile(Path(folder, "sample"))
        array = "Uint8Array" if x.dtype == np.uint8 else "Float32Array"
        Path(folder, "time.mjs").write_text(TIMER.format(array=array, rounds=ROUNDS, calls=calls))
        printed = subprocess.check_output(["node", "time.mjs"], cwd=folder, text=True)
    return np.median(host) / calls, np.median(list(map(float, printed.split()))) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default Conv-64 with random weights")
    graphs = {path: signbit.load(path).graph for path in parser.parse_args().models}
    rows = []
    for name, graph in (graphs or {"Conv-64": conv64()}).items():
        host, wasm = seconds(signbit.Model(graph, threads=1))
        rows.append((name, f"{host * 1e6:,.1f}", f"{wasm * 1e6:,.1f}", f"{wasm / host:.1f}"))
    display.table(("model", f"host ({targets.host().name}), µs", "WebAssembly, µs", "ratio"), rows)


if __name__ == "__main__":
    main()
