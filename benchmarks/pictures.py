"""Redraw the pictures in docs/images: python -m benchmarks.pictures

The chart is drawn from the training table in docs/benchmarks.md, so that no number is duplicated.
"""

from pathlib import Path

import numpy as np

import minigcn
from benchmarks.workloads import TRAINING_WORKLOADS
from minigcn import plot

DOCS = Path(__file__).parents[1] / "docs"


def draw_speed_chart():
    lines = (DOCS / "benchmarks.md").read_text().split("## Training")[1].splitlines()
    rows = [
        next(line for line in lines if line.startswith(f"| {name} |")).split(" | ")
        for name in TRAINING_WORKLOADS
    ]
    figure = plot.create_figure(1, 6.4, 2.9)
    ax, y_positions = figure.axes[0], np.arange(len(rows))
    for offset, column, peer in (-0.2, 4, "PyTorch Geometric"), (0.2, 5, "hand-tuned torch"):
        bars = ax.barh(
            y_positions + offset, [float(row[column]) for row in rows], 0.38, label=f"than {peer}"
        )
        ax.bar_label(bars, fmt="%.1fx", padding=2, fontsize=8)
    ax.axvline(1, color="grey", linewidth=0.8)
    ax.set_yticks(y_positions, TRAINING_WORKLOADS)
    ax.invert_yaxis()
    ax.margins(x=0.1)
    ax.set_xlabel("times faster, for an epoch of training on two cores")
    ax.legend(loc="lower right")
    return figure


def record_tape():
    data = minigcn.datasets.karate_club()
    minigcn.manual_seed(0)
    model = minigcn.GCN(34, 4, 2, dropout=0.5)
    with minigcn.Tape(model) as recorded:
        loss = minigcn.cross_entropy(model(None, data.graph), data.y == "Officer", data.train_mask)
    loss.backward()
    return recorded


if __name__ == "__main__":
    plot.save(draw_speed_chart(), DOCS / "images" / "speed.png")
    plot.save(plot.karate_experiment(), DOCS / "images" / "karate.png")
    record_tape().save(DOCS / "images" / "tape.svg")
