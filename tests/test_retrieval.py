"""Vectors for an index, against `LinkPredictor.recommend`."""

from functools import cache
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import minigcn
from minigcn.cli import main
from minigcn.tasks.linking.ranker import Ranker

pytestmark = pytest.mark.filterwarnings("ignore::minigcn.DataWarning")
SAVED = Path(__file__).parent / "saved_models"


@cache
def fit_links(kind):
    """Return a model and its graph, in which nodes 40 to 44 have no edges, and so tie."""
    if kind == "version 1":
        model = minigcn.load(SAVED / "v1-links.npz")
        return model, minigcn.read_tables(
            SAVED / "edges.csv", SAVED / "nodes.csv", like=model
        ).graph
    rng = np.random.default_rng(0)
    sources = rng.integers(40, size=400)
    targets = (sources + rng.geometric(0.15, 400)) % 40 + 45 * ("untyped" in kind)
    edges, nodes = {"source": sources, "target": targets}, {"id": np.arange(45)}
    edges |= {"time": np.arange(19_000, 19_400).astype("M8[D]")} if "times" in kind else {}
    if "untyped" in kind:
        graph = minigcn.Graph(None, [sources, targets], directed=True)
    else:
        tables = {"target_nodes": nodes} if "two-sided" in kind else {"one_sided": True}
        nodes = nodes | {"age": rng.normal(size=45)} if "features" in kind else nodes
        graph = minigcn.read_tables(edges, nodes, **tables, directed="directed" in kind).graph
    if "types" in kind:
        types = np.array(["a", "b", "c"], object)[np.arange(45) % 3]
        is_kept = (types[sources] != "a") | (types[targets] == "b")
        graph = graph.replace(edge_index=graph.edge_index[:, is_kept], node_type=types)
    options = {"hidden_dim": 6, "max_epochs": 5, "allow_repeats": "repeats" in kind}
    return minigcn.LinkPredictor(model="lightgcn", random_state=0, **options).fit(graph), graph


@pytest.mark.parametrize("kind", ["two-sided", "two-sided features"])
@pytest.mark.parametrize("side", ["source", "target"])
def test_faiss_index_ranks_as_recommend(kind, side):
    model, graph = fit_links(kind)
    queries, items = model.get_index_vectors(graph)
    nodes, others = (np.flatnonzero((graph.node_type == side) == flag) for flag in (True, False))
    index = faiss.IndexFlatIP(items.shape[1])
    index.add(items[others])
    logits, columns = index.search(queries[nodes], len(others))
    _, expected = model.recommend(graph, 5, minigcn.positions(nodes))
    edges = set(map(frozenset, graph.edge_index.T.tolist()))
    for row, node in enumerate(nodes):
        is_new = [frozenset((node, other)) not in edges for other in others[columns[row]]]
        assert_allclose(expit(logits[row, is_new][:5]), expected[row], atol=1e-5)


def test_ties_go_to_lowest_position():
    scores = np.tile(np.float32([0, 1, 1, 0, 1]), 60)[:, None]
    scores[200] = 2
    top_nodes, _ = Ranker(scores + 1, scores, np.arange(300)).select_top_k(np.array([0]), 5)
    assert top_nodes.tolist() == [[200, 1, 2, 4, 6]]


def test_embed_writes_index_vectors_in_each_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(np.arange(90).reshape(-1, 2) % [7, 11], columns=["user", "film"]).to_csv(
        "e.csv", index=False
    )
    graph = minigcn.read_tables("e.csv", two_sided=True).graph
    model = minigcn.LinkPredictor(model="lightgcn", hidden_dim=3, max_epochs=2).fit(graph)
    model.save("m.npz")
    for name in "v.parquet", "v.npy":
        assert main(["embed", "m.npz", "--edges", "e.csv", "--index", "-o", name]) == 0
    expected, table = model.get_index_vectors(graph), pd.read_parquet("v.parquet")
    assert_array_equal(np.load("v.npy"), expected)
    assert_array_equal([table.filter(like=name) for name in ("query_", "item_")], expected)
    keys = pd.read_csv("v.npy.ids.csv", dtype=str)
    assert keys.equals(table[["id", "side"]])
    assert (keys.side + ":" + keys.id).tolist() == list(graph.node_ids)
