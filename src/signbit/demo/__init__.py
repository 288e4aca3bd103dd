"""The demo: train on a built-in sample of MNIST, then freeze, check and time the result."""

import tempfile
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from signbit import data, nn
from signbit.api import Model, load
from signbit.errors import require
from signbit.training.cluster import Cluster
from signbit.training.history import Epoch
from signbit.training.recipes import Recipe
from signbit.training.run import Run, repeatable

SAMPLE = Path(__file__).with_name("mnist_sample.npz")
RECIPE = Recipe(
    validation=0,
    dense=(512, 512),
    crop=1,
    epochs=6,
    loss="cross-entropy",
    schedule="cosine",
    rate=2e-2,
    final_rate=1e-4,
)
TIMED_BATCHES = (1, 64)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What the demo measured. The model gave the trained network's label for every test image."""

    model: Model
    test_images: int
    accuracy: float
    file_bytes: int
    float_bytes: int  # of the same weights in float32
    seconds: dict[int, tuple[float, float]]  # by batch size: a call of ours, and of float PyTorch


def run_demo(on_step: Callable[[int, int], None], on_epoch: Callable[[Epoch], None]) -> Outcome:
    """Train on the CPU, and measure the model as it comes back from its file."""
    dataset, cpu = data.read(SAMPLE), torch.device("cpu")
    assert dataset.test is not None
    x, labels = dataset.test.x, dataset.test.y
    with repeatable(cpu):
        run = Run(RECIPE, dataset, Cluster(cpu))
        while not run.is_finished:
            for _ in run.steps():
                on_step(run.steps_done, run.total_steps)
            on_epoch(run.finish_epoch())
        twin = nn.float_twin(run.best_net, torch.nn.ReLU)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        run.best_model().save(path)
        model, file_bytes = load(path, threads=1), path.stat().st_size

    predicted, pixels = model.predict(x), torch.tensor(x).float()
    with torch.inference_mode():
        trained = torch.cat([run.best_net(piece) for piece in pixels.split(100)]).argmax(1).numpy()
        seconds = {
            size: (_seconds(partial(model, x[:size])), _seconds(partial(twin, pixels[:size])))
            for size in TIMED_BATCHES
        }
    differing = np.count_nonzero(predicted != trained)
    require(
        not differing,
        f"the frozen and the trained network disagree on {differing} of {len(x)} images. "
        "That is a fault in signbit: please report it, with the name of your processor.",
    )
    return Outcome(
        model=model,
        test_images=len(x),
        accuracy=float((predicted == labels).mean()),
        file_bytes=file_bytes,
        float_bytes=sum(weights.nbytes for weights in twin.parameters()),
        seconds=seconds,
    )


def _seconds(call: Callable[[], object]) -> float:
    """On one thread. On a busy machine, timing several would time their waits for a core."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return min(timeit.repeat(call, number=1, repeat=50))
    finally:
        torch.set_num_threads(threads)
