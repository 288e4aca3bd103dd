"""Do the paper's shortcuts cost accuracy? Change one thing at a time in a small MNIST network.

python benchmarks/shortcuts.py [--data FOLDER] [--epochs 10] [--seeds 3]
"""

import argparse
import statistics
import tempfile

from signbit import data, training

BASE = {"dense": (512, 512, 512), "input_dropout": 0.0, "dropout": 0.0, "final_rate": 3e-5}
ADAMAX = {"optimizer": "shift-adamax", "rate": 2**-6, "final_rate": 2**-12}
VARIANTS = {
    "Deterministic signs, ordinary batch norm, Adam": {},
    "Stochastic signs": {"signs": "stochastic"},
    "Shift-based batch norm": {"batch_norm": "shift"},
    "Shift-based AdaMax": ADAMAX,
    "All three of those": {"signs": "stochastic", "batch_norm": "shift", **ADAMAX},
    "Bop": {"optimizer": "bop", "adaptivity": 1e-3, "threshold": 1e-8, "rate": 1e-2},
    "No gradient mask": {"gradient": "unmasked"},
    "Float weights and ReLU": {"binary": False},
}


def test_error(dataset: data.Dataset, **settings: object) -> float:
    recipe = training.Recipe.load("mnist-mlp", **(BASE | settings))
    with tempfile.TemporaryDirectory() as folder:
        return 100 * (1 - training.train(recipe, dataset, folder).test_accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a folder with MNIST's files; without it they are fetched")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    dataset = data.official("mnist", arguments.data)
    print("| Variant | Mean test error | Each seed |\n|---|---|---|")
    for name, changes in VARIANTS.items():
        errors = [
            test_error(dataset, epochs=arguments.epochs, seed=seed, **changes)
            for seed in range(arguments.seeds)
        ]
        each = ", ".join(f"{error:.2f}" for error in errors)
        print(f"| {name} | {statistics.mean(errors):.2f}% | {each} |", flush=True)


if __name__ == "__main__":
    main()
