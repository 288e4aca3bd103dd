"""What the shift-based methods cost, and how much of `signbit train` is not spent learning.

python benchmarks/training.py RECIPE --data FOLDER [--epochs 3]
"""

import argparse
import tempfile
import time

import torch

from signbit import training
from signbit.bench import timing
from signbit.bench.cases import CASES
from signbit.bench.training import OURS, Contender
from signbit.training import step


def shift_against_ordinary(name: str) -> float:
    steps = {each: Contender(CASES[each], OURS).step for each in (name, f"{name}-shift")}
    return timing.compare(name, 0, torch.get_num_threads(), steps, 3)[1].ratio


def clocked(function, spent: list[float]):
    def run(*arguments):
        start = time.perf_counter()
        result = function(*arguments)
        spent.append(time.perf_counter() - start)
        return result

    return run


def share_not_learning(recipe: training.Recipe, data: str) -> float:
    """From the first step to the end: augmentation, validation, checkpoints, plots and the test."""
    learning, augmenting, ends = [], [], []
    step.TrainingStep.learn, step.augment = (
        clocked(step.TrainingStep.learn, learning),
        clocked(step.augment, augmenting),
    )
    with tempfile.TemporaryDirectory() as folder:
        training.train(recipe, data, folder, on_step=lambda *_: ends.append(time.perf_counter()))
        whole = time.perf_counter() - ends[0]
    return 1 - (sum(learning[1:]) - sum(augmenting[1:])) / whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe")
    parser.add_argument("--data", required=True)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    for name in ("Conv-128", "MLP-4096"):
        print(f"{name}: a shift-based step takes {shift_against_ordinary(name):.2f} times as long")
    recipe = training.Recipe.load(arguments.recipe, epochs=arguments.epochs)
    print(f"not learning: {share_not_learning(recipe, arguments.data):.1%} of the run")


if __name__ == "__main__":
    main()
