"""`minigcn demo`."""

import sys
import time
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import minigcn
from minigcn.cli.report import Report
from minigcn.cli.scores import score_splits
from minigcn.datasets import karate_club


def run_demo(args: Namespace) -> Report:
    data, start = karate_club(), time.perf_counter()
    model = minigcn.NodeClassifier(
        hidden_dim=16, max_epochs=200, random_state=0, verbose=sys.stderr.isatty()
    )
    model.fit(data.graph, data.y, data.train_mask)
    report = {
        "graph": f"Zachary's karate club: {data.graph}",
        "notes": [
            "The club split in two. From the labels of its two leaders, "
            "the model classifies the rest."
        ],
        "scores": score_splits(model, data),
        "seconds": {"training": time.perf_counter() - start},
    }
    try:
        with TemporaryDirectory() as directory:
            model.to_onnx(path := Path(directory, "karate.onnx"))
            exported = minigcn.load(path).predict_proba(data.graph)
    except ModuleNotFoundError as error:
        return report | {"text": f"The ONNX export was not run. {error}"}
    difference = float(np.abs(exported - model.predict_proba(data.graph)).max())
    if difference > 1e-4:
        raise RuntimeError(f"onnxruntime and NumPy differ by {difference:.1e}. Please report this.")
    return report | {
        "onnx_difference": difference,
        "text": f"Exported to ONNX: onnxruntime and NumPy agree to {difference:.1e}.",
    }
