"""Small, learnable data sets and a recipe to match, for the tests of training."""

import numpy as np

from signbit.data import Dataset, Split
from signbit.training.recipes import Recipe

# It draws random numbers in every way that a recipe can, so that resuming has all to get right.
TINY = Recipe(
    stages=(4,),
    convs_per_stage=1,
    dense=(16,),
    signs="stochastic",
    dropout=0.1,
    crop=1,
    flip=True,
    epochs=3,
    batch=18,
    validation=0.25,
    rate=1e-2,
    schedule="cosine",
)
RESIDUAL = Recipe(
    stages=(4, 8), units=(1, 1), input_bits=2, end_bits=8, epochs=3, batch=18, validation=0.25
)


def blobs(shape=(1, 6, 6), dtype=np.uint8, samples=120, classes=3, seed=0):
    """Noisy copies of one pattern a class."""
    random = np.random.default_rng(seed)
    patterns = random.uniform(40, 215, (classes, *shape))

    def split(count):
        y = np.arange(count) % classes
        return Split((patterns[y] + random.uniform(-40, 40, (count, *shape))).astype(dtype), y)

    return Dataset(split(samples), None, split(60), tuple(f"class {n}" for n in range(classes)))


def saved(dataset, path):
    """The path of an .npz file that holds the data set."""
    train, test = dataset.train, dataset.test
    np.savez(path, x_train=train.x, y_train=train.y, x_test=test.x, y_test=test.y)
    return path
