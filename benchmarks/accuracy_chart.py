"""Draw the README's chart: accuracy on CIFAR-10 against Cortex-M4 instructions, beside int8.

It measures every CIFAR-10 model in pretrained/. docs/microcontrollers.md has the method.

python benchmarks/accuracy_chart.py docs/images/accuracy.png --data cifar10
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import signbit
from signbit import evaluation
from signbit.cli import display

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from instruction_counts import count
from toolchains import TOOLCHAINS

MODELS = sorted((Path(__file__).parents[1] / "pretrained").glob("cifar10*.safetensors"))


class Point(NamedTuple):
    name: str
    accuracy: float
    instructions: float
    flash: int
    ram: int | None = None


# MLPerf Tiny's trained files, in TensorFlow Lite for accuracy and in CMSIS-NN for instructions.
# A file's size stands for its flash, and leaves out the library's code.
INT8 = [
    Point("ResNet-8", 0.8697, 29.9e6, 98_496),
    Point("large ResNet-8", 0.9131, 145.5e6, 512_024),
]


def measured(path: Path, data: str) -> Point:
    model = signbit.load(path)
    accuracy = evaluation.evaluate(model, data).accuracy
    with tempfile.TemporaryDirectory() as folder:
        counts, needs = count(TOOLCHAINS["cortex-m4"], model.graph, Path(folder))
    instructions = sum(each.instructions for each in counts)
    return Point(path.stem, accuracy, instructions, needs.flash, needs.ram)


def draw(ours: list[Point]) -> Figure:
    figure = Figure(figsize=(7.5, 3.9), layout="constrained")
    axes = figure.subplots()
    # Each engine's labels lie on its own side, so that neighbours do not overlap.
    engines = [
        ("signbit, binary weights", ours, "o", "#1a7f5a", -8, "right"),
        ("int8 in CMSIS-NN: MLPerf Tiny's models", INT8, "s", "#5b6673", 8, "left"),
    ]
    for engine, points, marker, colour, shift, alignment in engines:
        places = [(point.instructions / 1e6, 100 * point.accuracy) for point in points]
        axes.scatter(*zip(*places, strict=True), 55, colour, marker=marker, label=engine, zorder=2)
        style = {"color": colour, "ha": alignment, "va": "center", "fontsize": 9}
        for point, place in zip(points, places, strict=True):
            text = f"{point.name}\n{point.accuracy:.1%}, {point.flash / 1000:,.0f} kB of flash"
            axes.annotate(text, place, (shift, 0), textcoords="offset points", **style)
    axes.set(
        xscale="log",
        xlabel="Millions of Cortex-M4 instructions an image, counted under emulation",
        ylabel="CIFAR-10 test accuracy, %",
    )
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
    axes.minorticks_off()
    axes.margins(x=0.42, y=0.12)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", fontsize=9)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture")
    parser.add_argument("--data", default="cifar10", help="a folder with CIFAR-10's files")
    arguments = parser.parse_args()
    ours = [measured(path, arguments.data) for path in MODELS]
    rows = [(x.name, f"{x.accuracy:.2%}", *(f"{n:,}" for n in x[2:])) for x in ours]
    display.table(("model", "accuracy", "instructions", "flash", "RAM"), rows)
    draw(ours).savefig(arguments.picture, dpi=130)


if __name__ == "__main__":
    main()
