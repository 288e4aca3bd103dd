"""Make the demo's sample of MNIST: python scripts/make_demo_sample.py [MNIST_FOLDER]"""

import sys

import numpy as np

from signbit import data
from signbit.demo import SAMPLE

mnist = data.official("mnist", *sys.argv[1:2])
random = np.random.default_rng(0)
arrays = {}
for name, split, each in (("train", mnist.train, 1000), ("test", mnist.test, 200)):
    digits = [np.flatnonzero(split.y == digit) for digit in range(10)]
    rows = np.concatenate([random.choice(rows, each, replace=False) for rows in digits])
    arrays |= {f"x_{name}": split.x[rows], f"y_{name}": split.y[rows].astype(np.uint8)}
np.savez_compressed(SAMPLE, **arrays)
print(f"{SAMPLE}: {SAMPLE.stat().st_size:,} bytes")
