"""Draw the README's chart from a benchmark's figures.

signbit bench --json | python benchmarks/chart.py docs/images/speed.png
"""

import json
import sys

from matplotlib.figure import Figure

COLOURS = {"best float32": "#9aa3ad", "best int8": "#5b6673", "signbit": "#1a7f5a"}


def main() -> None:
    report = json.load(sys.stdin)
    rows = [row for row in report["times"] if row["batch"] == row["threads"] == 1]
    tasks = list(dict.fromkeys(row["task"] for row in rows))
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, task in zip(
        figure.subplots(2, len(tasks) // 2, sharey=True).flat, tasks, strict=True
    ):
        own = [row for row in rows if row["task"] == task]
        times = [
            min(row["seconds"] for row in own if row["engine"].endswith(name.split()[-1]))
            for name in COLOURS
        ]
        speeds = [times[0] / time for time in times]
        bars = axes.barh(list(COLOURS), speeds, color=list(COLOURS.values()))
        labels = [f"{s:.1f}x, {time * 1e3:.2f} ms" for s, time in zip(speeds, times, strict=True)]
        axes.bar_label(bars, labels, padding=3, fontsize=9)
        axes.set(title=task, xticks=[], xlim=(0, 1.75 * speeds[-1]))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(left=False)
    figure.supxlabel(f"Speed for one sample on one thread. {report['machine']}.", fontsize=9)
    figure.savefig(sys.argv[1], dpi=130)


if __name__ == "__main__":
    main()
