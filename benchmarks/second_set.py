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
from signbit.training.networks import network_for

# The program whitens twice, with these added to the variances of pixels from 0 to 1.
ZCA_FLOORS = (0.1, 1e-5)
UNCLIPPED = {"clip_all": False}


def whole_image_zca(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The program's preprocessing: a matrix over all of an image's pixels, fitted to `rows`."""
    pixels = torch.tensor(x).flatten(1) / 255
    pixels -= pixels[rows].mean(0)
    variances, components = torch.linalg.eigh(pixels[rows].T.cov().double())
    gains = torch.ones_like(variances)
    for floor in ZCA_FLOORS:
        gains *= (variances * gains**2 + floor).rsqrt()
    return (pixels @ ((components * gains) @ components.T).float()).view(x.shape).numpy()


def with_torch7_start(net: torch.nn.Module) -> torch.nn.Module:
    """The program leaves these two at Torch7's defaults."""
    for layer in net.modules():
        if isinstance(layer, nn.BinaryConv2d):
            layer.weight.data /= layer.weight[0].numel() ** 0.5
    torch.nn.init.uniform_(net.output[-1].weight)
    return net


def report(
    name: str, recipe: training.Recipe, dataset: data.Dataset, net: torch.nn.Module | None = None
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        result = training.train(recipe, dataset, folder, net=net)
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
    report("Raw pixels", recipe.changed(whiten=0, **UNCLIPPED), dataset)
    report("Whitened by a filter", recipe.changed(**UNCLIPPED), dataset)
    report("The same, with every parameter clipped: the recipe", recipe, dataset)
    whitened = replace(dataset, train=replace(dataset.train, x=whole_image_zca(x, rows)))
    report("Whitened by the program's matrix", recipe.changed(whiten=0, **UNCLIPPED), whitened)
    report("Contrast, then the filter", recipe.changed(contrast="global", **UNCLIPPED), dataset)
    torch.manual_seed(recipe.seed)
    net = with_torch7_start(network_for(recipe, x, rows, len(dataset.classes)))
    report("The recipe, from Torch7's starting values", recipe, dataset, net)


if __name__ == "__main__":
    main()
