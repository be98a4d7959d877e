"""The equivalent of `minigcn predict` in PyG and pandas. It does not load trained weights."""

import numpy as np
import pandas as pd
import torch
from scipy.sparse import load_npz

from benchmarks.counterparts import build_counterpart


def predict(row, class_count, feature_path):
    nodes = pd.read_csv("nodes.csv")
    ids = pd.Index(nodes["id"])

    def read_pairs(path):
        table = pd.read_csv(path)
        return torch.from_numpy(np.array([ids.get_indexer(table[end]) for end in table]))

    x = load_npz(feature_path).toarray() if feature_path.endswith(".npz") else np.load(feature_path)
    edges, index_inputs = read_pairs("edges.csv"), []
    if row == "links":
        index_inputs = [read_pairs("pairs.csv")]
    elif row == "graphs":
        index_inputs = [torch.tensor(nodes["graph"].to_numpy())]
    model, _ = build_counterpart(row, x.shape[1], class_count)
    outputs = model(
        torch.from_numpy(x), torch.cat([edges, edges.flip(0)], 1), *index_inputs
    ).numpy()
    if row in ("embeddings", "multi-label", "regression", "links"):
        table = pd.DataFrame(outputs)
    else:
        table = pd.DataFrame({"label": outputs.argmax(1), "probability": outputs.max(1)})
    (table if index_inputs else table.set_index(ids)).to_csv("out.csv")
