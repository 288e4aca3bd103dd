"""A graph with several inputs and outputs, and batches for it."""

import numpy as np

from signbit.graph import BYTE, Draft, Input, Output, Tensor, Window, ops

RANDOM = np.random.default_rng(0)


def network():
    """Its outputs are a hidden result, the same again, some made from that, and an input."""
    image, mask = Tensor((3, 9, 9), BYTE), Tensor((40, 7, 7))
    draft = Draft(Input("image", image, labels=tuple("rgb")), Input("mask", mask))
    sums = draft.add("conv", ops.Conv(RANDOM.random((40, 3, 3, 3)) < 0.5, Window((3, 3))), "image")
    both = draft.add("add", ops.Add(), sums, "mask")
    bits = draft.add("sign", ops.Threshold.sign(40), both)
    flat = draft.add("flat", ops.Reshape((40 * 49,)), bits)
    scores = draft.add("dense", ops.Conv(RANDOM.random((5, 40 * 49, 1, 1)) < 0.5), flat)
    results = {"both": both, "again": both, "scores": scores, "bits": flat, "echo": "image"}
    packed = Output("packed", draft.add("pack", ops.PackBits(), flat), is_bytes=True)
    return draft.finish(*(Output(name, node) for name, node in results.items()), packed)


def batches(count):
    image = RANDOM.integers(256, size=(count, 3, 9, 9), dtype=np.uint8)
    return image, RANDOM.integers(-9, 9, (count, 40, 7, 7)) / 4
