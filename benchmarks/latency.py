"""The fixed costs: importing, loading to a first result, one tiny call, and whole commands.

python benchmarks/latency.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import signbit
from signbit.bench import networks, timing

MNIST = Path(__file__).parents[1] / "pretrained" / "mnist.safetensors"
STOPWATCH = "import time; {}; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def in_new_process(setup: str, code: str) -> float:
    command = [sys.executable, "-c", STOPWATCH.format(setup, code)]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


def whole_command(*arguments: object) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "signbit", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    x = np.zeros((1, 16), np.uint8)
    tiny = signbit.freeze(signbit.models.mlp(32, input_shape=(16,)), x)
    (row,) = timing.compare("", 1, 1, {"signbit": partial(tiny, x)}, 0.5)
    print(f"a call on a tiny model: {row.seconds * 1e6:.1f} µs")
    with tempfile.TemporaryDirectory() as folder:
        model, image = Path(folder, "conv.safetensors"), Path(folder, "digit.png")
        signbit.Model(networks.named("Conv-128")).save(model)
        Image.new("L", (28, 28)).save(image)
        first_result = f"signbit.load({str(model)!r})(numpy.zeros((1, 3, 32, 32), 'uint8'))"
        tasks = {
            "import signbit": partial(in_new_process, "pass", "import signbit"),
            "Conv-128 to its first result": partial(
                in_new_process, "import numpy, signbit", first_result
            ),
            "signbit --help": partial(whole_command, "--help"),
            "signbit predict, one image": partial(whole_command, "predict", MNIST, image),
            "signbit summary": partial(whole_command, "summary", model),
            "signbit export, to C": partial(
                whole_command, "export", model, "--target", "c", "--out", folder
            ),
        }
        for name, task in tasks.items():
            print(f"{name}: {statistics.median(task() for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
