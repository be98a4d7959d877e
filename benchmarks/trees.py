"""The tabular baseline: LightGBM on a node's features, its neighbours' and its degree."""

import numpy as np
from scipy.sparse import issparse

SETTINGS = {"learning_rate": 0.03, "feature_fraction": 0.6, "bagging_fraction": 0.8}


def build_tree_features(graph):
    """Stack the features, their 1-hop and 2-hop means, their 1-hop extremes, and the degree."""
    x = graph.x.toarray() if issparse(graph.x) else graph.x
    mean, with_loops = graph.get_adjacency("mean").csr, graph.adjacency.csr
    maxima, minima = np.zeros_like(x), np.zeros_like(x)
    for node, sources in enumerate(np.split(with_loops.indices, with_loops.indptr[1:-1])):
        if len(rows := x[sources[sources != node]]):
            maxima[node], minima[node] = rows.max(axis=0), rows.min(axis=0)
    return np.hstack([x, mean @ x, mean @ (mean @ x), maxima, minima, graph.degrees])


def predict_with_trees(graph, y, train, val, seed):
    return predict_from_features(build_tree_features(graph), y, train, val, seed)


def predict_from_features(x, y, train, val, seed):
    """Return probabilities for boolean labels, or else values. Validation selects num_leaves."""
    import lightgbm  # the tests import this module without the extra `bench`

    objective = "binary" if y.dtype == bool else "regression"
    options = SETTINGS | {"objective": objective, "bagging_freq": 1, "seed": seed, "verbose": -1}
    models = [
        lightgbm.train(
            options | {"num_leaves": leaves},
            lightgbm.Dataset(x[train], y[train]),
            num_boost_round=5000,
            valid_sets=[lightgbm.Dataset(x[val], y[val])],
            callbacks=[lightgbm.early_stopping(100, verbose=False)],
        )
        for leaves in (7, 31)
    ]
    return min(models, key=lambda model: min(model.best_score["valid_0"].values())).predict(x)
