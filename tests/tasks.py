"""Every task, on small synthetic data, behind one interface."""

from dataclasses import dataclass

import numpy as np
from graphs import make_random_case

import minigcn

LABELS = {
    "classes": lambda count: np.array(["a", "b", "c"])[np.arange(count) % 3],
    "flags": lambda count: np.arange(count)[:, None] // [1, 2] % 2,
    "numbers": lambda count: np.arange(count) / 7,
}


@dataclass
class Task:
    estimator: type
    labels: str | None = None

    @property
    def is_graph_level(self):
        return self.estimator.__name__.startswith("Graph")

    def generate_data(self, count, seed=0, featureless=False, **flags):
        def generate_graph(size, seed):
            generated = make_random_case(size, 2 * size, seed=seed, **flags).graph
            return generated.replace(x=None) if featureless else generated

        return (
            [generate_graph(1 + i % 9, seed + i) for i in range(count)]
            if self.is_graph_level
            else generate_graph(count, seed)
        )

    def fit(self, data, **options):
        small = {
            "model": "gcn",
            "hidden_dim": 5,
            "num_layers": 2,
            "hops": 2,
            "max_epochs": 3,
            "node_vectors": False,
            "random_state": 0,
        }
        count = len(data) if self.is_graph_level else data.num_nodes
        y = [LABELS[self.labels](count)] if self.labels else []
        return self.estimator(**small | options).fit(data, *y)

    def compute_predictions(self, model, data):
        """All of the model's outputs, as one vector."""
        parts = [model.transform(data)]
        if self.estimator is minigcn.LinkPredictor:
            pairs = np.random.default_rng(0).integers(data.num_nodes, size=(2, 9))
            parts.append(model.predict_proba(data, pairs))
        elif self.labels:
            parts.append(
                model.predict(data) if self.labels == "numbers" else model.predict_proba(data)
            )
        return np.concatenate([part.ravel() for part in parts])


TASKS = {
    "node classes": Task(minigcn.NodeClassifier, "classes"),
    "node flags": Task(minigcn.NodeClassifier, "flags"),
    "node numbers": Task(minigcn.NodeRegressor, "numbers"),
    "graph classes": Task(minigcn.GraphClassifier, "classes"),
    "graph numbers": Task(minigcn.GraphRegressor, "numbers"),
    "links": Task(minigcn.LinkPredictor),
    "embeddings": Task(minigcn.NodeEmbedder),
}
