"""The work that the default fit saves on tables of measurements, and its deeper follow-up."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minigcn import Graph, NodeRegressor
from minigcn.kernels import threads
from minigcn.tasks.node import NodeTask


def test_training_ignores_nodes_outside_receptive_field():
    rng = np.random.default_rng(0)
    x, edges = rng.normal(size=(2000, 3)), rng.integers(1000, size=(2, 3000))
    x[1000:] = x[:1000]
    nodes = np.arange(1000)
    options = {"model": "ressage", "num_layers": 2, "max_epochs": 3, "random_state": 0}
    predictions = [
        NodeRegressor(scaling="none", **options)
        .fit(Graph(x * scales, edges), x[:, 0], nodes[:700], nodes[700:])
        .predict(Graph(x, edges))
        for scales in (1, np.repeat([[1], [2]], 1000, axis=0))
    ]
    assert_allclose(*predictions, atol=1e-6)


@pytest.mark.parametrize(
    ("layer_counts", "val_count", "expected_count"),
    [((8, 3), 2500, 1), ((8, 3), 200, 0), ((3, 8), 2500, 0)],
)
def test_deeper_network_follows_only_significant_gain(layer_counts, val_count, expected_count):
    ranking = [
        SimpleNamespace(
            spec="ressage",
            overrides={"model": "ressage", "num_layers": count},
            settings={"num_layers": count},
            trainer=SimpleNamespace(
                history={"val_loss": [1, loss]}, objective=SimpleNamespace(muon_matrices=[0])
            ),
        )
        for count, loss in zip(layer_counts, (0.4, 0.5), strict=True)
    ]
    options = {"num_layers": "auto", "dropout": 0.5, "patience": "auto"}
    split = SimpleNamespace(options=options, labels=SimpleNamespace(val=range(val_count)))
    expected = [{"model": "ressage", "num_layers": 10, "patience": 16}] * expected_count
    assert NodeTask().list_follow_ups(ranking, split) == expected


@pytest.mark.parametrize("last_block", [0, 1])
def test_last_block_gets_idle_threads(last_block, monkeypatch):
    monkeypatch.setattr(threads, "resolve_n_jobs", lambda n_jobs: 2)
    outer, inner = (threading.Barrier(2, timeout=30) for _ in range(2))

    def run_block(index):
        outer.wait()
        assert set(threads.map_parallel(lambda _: threading.get_ident(), range(4))) == {
            threading.get_ident()
        }
        if index == last_block:
            threads.share_threads(1)
            threads.map_parallel(lambda _: inner.wait(), range(2))  # which takes two threads

    threads.map_parallel(run_block, range(2))
