"""signbit beside Larq Compute Engine, on one image through a QuickNet of random weights.

The engine needs an older NumPy, so it runs in an environment of its own, in turns with signbit:

    python3.11 -m venv lce
    lce/bin/pip install larq-compute-engine==0.16.0 tensorflow-cpu==2.15.1 larq-zoo
    python benchmarks/larq_engine.py lce/bin/python [MODEL.tflite]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

ROUNDS, SECONDS, SETTLING_SECONDS = 7, 0.5, 0.2
ENGINES = {"LCE": False, "LCE with XNNPACK": True}  # whether XNNPACK runs its float layers


def median_seconds(call) -> float:
    time.sleep(SETTLING_SECONDS)  # for the last contender's threads to stop spinning
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def image(shape) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1, *shape), np.float32)


def serve(path: Path) -> None:
    """In the engine's environment: answer each line of threads and engine with a time."""
    import larq_compute_engine as lce

    if not path.exists():
        import larq_zoo

        path.write_bytes(lce.convert_keras_model(larq_zoo.sota.QuickNet(weights=None)))
    print("ready", flush=True)
    for line in sys.stdin:
        threads, engine = line.strip().split(maxsplit=1)
        options = {"use_indirect_bgemm": True, "use_xnnpack": ENGINES[engine]}
        wrapper = lce.testing.Interpreter(path.read_bytes(), int(threads), **options)
        call = partial(wrapper.interpreter.predict, [image(wrapper.input_shapes[0][1:])])
        print(median_seconds(call), flush=True)
        del wrapper, call  # and with them its threads


def compare(python: str, path: Path) -> None:
    import signbit

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, __file__, "--serve", path], **pipes) as server:
        if "ready\n" not in server.stdout:
            sys.exit("Larq Compute Engine did not start.")

        def ask(threads: int, engine: str) -> float:
            print(threads, engine, file=server.stdin, flush=True)
            return float(server.stdout.readline())

        for threads in (1, 2):
            model = signbit.load(path, threads)
            call = partial(model, image(model.input_shape))
            call()
            rounds = [
                [median_seconds(call), *(ask(threads, engine) for engine in ENGINES)]
                for _ in range(ROUNDS)
            ]
            times = np.median(rounds, axis=0)
            for engine, taken in zip(("signbit", *ENGINES), times, strict=True):
                print(f"threads {threads}  {engine:17}{taken * 1e3:7.2f} ms{taken / times[0]:6.1f}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--serve", path]:
            serve(Path(path))
        case [python, path]:
            compare(python, Path(path))
        case [python]:
            with tempfile.TemporaryDirectory() as folder:
                compare(python, Path(folder, "quicknet.tflite"))
        case _:
            sys.exit(__doc__)
