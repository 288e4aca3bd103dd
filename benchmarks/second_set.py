"""What does each difference from the authors' Torch7 program do to a small `cifar10-convnet-shift`?

python benchmarks/second_set.py [--data FOLDER] [--epochs 20] [--width 0.25]
"""

import argparse
import tempfile
from dataclasses import replace

import numpy as np
import torch

from signbit import data, nn, training
from signbit.training.holdout import hold_out

# The program whitens twice, with these added to the variances of pixels from 0 to 1.
ZCA_FLOORS = (0.1, 1e-5)


def whole_image_zca(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The program's preprocessing: a matrix over all of an image's pixels, fitted to `rows`."""
    pixels = torch.tensor(x).flatten(1) / 255
    pixels -= pixels[rows].mean(0)
    variances, components = torch.linalg.eigh(pixels[rows].T.cov().double())
    gains = torch.ones_like(variances)
    for floor in ZCA_FLOORS:
        gains *= (variances * gains**2 + floor).rsqrt()
    return (pixels @ ((components * gains) @ components.T).float()).view(x.shape).numpy()


def report(name: str, recipe: training.Recipe, dataset: data.Dataset) -> None:
    with tempfile.TemporaryDirectory() as folder:
        result = training.train(recipe, dataset, folder)
    _, held_out = hold_out(dataset, recipe)
    for norm in result.net.modules():  # as the program evaluates: all but the last by each batch
        norm.training = isinstance(norm, nn.ShiftBatchNorm)
    with torch.no_grad():
        batches = torch.tensor(held_out.x).float().split(recipe.batch)
        answers = torch.cat([result.net(x).argmax(1) for x in batches]).numpy()
    errors = result.best.error, result.best.validation_error, (answers != held_out.y).mean()
    print(f"| {name} |", " | ".join(f"{error:.1%}" for error in errors), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--data", help="a folder with CIFAR-10's files; without it they are fetched"
    )
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--width", type=float, default=0.25)
    arguments = parser.parse_args()
    dataset = replace(data.official("cifar10", arguments.data), test=None)
    recipe = training.Recipe.load(
        "cifar10-convnet-shift", epochs=arguments.epochs, width=arguments.width
    )
    x, (rows, _) = dataset.train.x, hold_out(dataset, recipe)

    print("| Variant | Training error | Validation error | By each batch's statistics |")
    print("|---|--:|--:|--:|")
    filtered = recipe.changed(clip_all=False, initial="theano")
    report("Raw pixels", filtered.changed(whiten=0), dataset)
    whitened = replace(dataset, train=replace(dataset.train, x=whole_image_zca(x, rows)))
    report("Whitened by the program's matrix", filtered.changed(whiten=0), whitened)
    report("Contrast, then a whitening filter", filtered.changed(contrast="global"), dataset)
    report("The filter alone", filtered, dataset)
    report("And every parameter clipped", filtered.changed(clip_all=True), dataset)
    report("And Torch7's starting values: the recipe", recipe, dataset)


if __name__ == "__main__":
    main()
