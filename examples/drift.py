"""Learn from a stream whose data drifts, while a frozen model goes on serving.

Halfway through, the camera is turned on its side. Each batch is scored by the serving model before
the network learns from it, so the accuracy is always on images that it has not yet seen that way.

    python examples/drift.py
"""

import numpy as np
import torch

import signbit
import signbit.data
from signbit.demo import SAMPLE

BATCH, BATCHES_A_REPORT = 50, 20


def stream():
    """The built-in sample of MNIST in random order, and then again, turned a quarter."""
    digits = signbit.data.read(SAMPLE).train
    random = np.random.default_rng(0)
    for turns, state in enumerate(["upright", "turned"]):
        for rows in random.permutation(len(digits)).reshape(-1, BATCH):
            yield state, np.rot90(digits.x[rows], turns, axes=(2, 3)), digits.y[rows]


torch.manual_seed(0)
net = signbit.models.mlp(hidden=(256, 256))
model = signbit.freeze(net, np.zeros((1, 1, 28, 28), np.uint8))
learner = signbit.training.Learner(net, signbit.optim.Adam(net.parameters(), lr=1e-2))

hits = []
for number, (state, x, y) in enumerate(stream(), 1):
    hits.append(model.predict(x) == y)  # other threads may call the model at any time, too
    learner.partial_fit(x, y)
    if number % 10 == 0:
        model.update(net)
    if number % BATCHES_A_REPORT == 0:
        print(f"{number * BATCH:6} images  {state:8} accuracy {np.mean(hits):.1%}")
        hits.clear()
