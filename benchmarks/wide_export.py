"""Exporting a wide table with raw columns: python -m benchmarks.wide_export [columns ...]

The export's time includes its comparison with NumPy. A run is of the opened file, on 2,000 nodes.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import minigcn
from benchmarks import harness
from minigcn.runtime import open_model

COLUMN_COUNTS = 50, 500, 5000
TRAINING_NODE_COUNT, PREDICTION_NODE_COUNT = 200, 2000


def generate_columns(column_count, node_count, is_mixed, rng):
    """A mixed table cycles through numbers, numbers with blanks, booleans and categories."""
    columns = {}
    for index in range(column_count):
        values = rng.standard_normal(node_count, np.float32)
        categories = np.array(["red", "green", "blue"], object)[rng.integers(3, size=node_count)]
        kinds = values, np.where(values > 1, np.nan, values), np.float32(values > 0), categories
        columns[f"c{index}"] = kinds[index % 4 * is_mixed]
    return columns


def measure_export(column_count, is_mixed):
    rng, count = np.random.default_rng(0), TRAINING_NODE_COUNT
    nodes = {"id": np.arange(count), "y": rng.choice(["a", "b"], count)}
    nodes |= generate_columns(column_count, count, is_mixed, rng)
    source, target = rng.integers(count, size=(2, 4 * count))
    data = minigcn.read_tables({"source": source, "target": target}, nodes, label="y")
    model = minigcn.NodeClassifier(model="gcn", max_epochs=2).fit(data.graph, data.y)
    with tempfile.TemporaryDirectory() as directory:
        path, sessions = Path(directory) / "model.onnx", []
        export = harness.measure_seconds(lambda: model.to_onnx(path, features="columns"))
        opening = harness.measure_seconds(lambda: sessions.append(open_model(path)))
    count = PREDICTION_NODE_COUNT
    inputs = generate_columns(column_count, count, is_mixed, rng)
    inputs["edge_index"] = rng.integers(count, size=(2, 4 * count))
    inputs = {declared.name: inputs[declared.name] for declared in sessions[0].get_inputs()}
    return export, opening, harness.measure_median_seconds(lambda: sessions[0].run(None, inputs), 1)


def main(column_counts):
    harness.describe_machine("onnxruntime")
    harness.print_header("columns", "kinds", "export", "opening", "a run")
    for column_count in column_counts:
        for kinds in "numbers", "mixed":
            seconds = harness.run_isolated(measure_export, column_count, kinds == "mixed")
            harness.print_row(f"{column_count:,}", kinds, *map(harness.format_duration, seconds))


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or COLUMN_COUNTS)
