"""Do explanations find planted causes? python -m benchmarks.explanations

Each ordinary node has random edges to other ordinary nodes, and one planted edge to a carrier. The
carrier's mark, in one of three feature columns, is the ordinary node's class.

On real tables, the top three columns and edges of 100 flagged nodes are then removed from the whole
graph, to see whether the probability moves the way that their scores say.
"""

import time

import numpy as np

from benchmarks import harness, tables
from minigcn import Graph, NodeClassifier, positions
from minigcn.graph.pairs import remove_edges
from minigcn.tasks.metrics import compute_roc_auc

NODES, EXPLAINED = 600, 60


def measure_explanations(model, seed):
    rng = np.random.default_rng(seed)
    y, ordinary = rng.integers(3, size=NODES), np.arange(NODES)
    x = np.c_[np.zeros((2 * NODES, 3)), rng.normal(size=(2 * NODES, 5))]
    x[NODES + ordinary, y] = 1
    graph = Graph(
        x, np.hstack([[ordinary, NODES + ordinary], rng.integers(NODES, size=(2, 2 * NODES))])
    )
    classifier = NodeClassifier(model=model, random_state=seed)
    classifier.fit(graph, np.r_[y, y], train_mask=ordinary[EXPLAINED:])

    rows = []
    for node in range(EXPLAINED):
        explanation = classifier.explain(graph, node, output=int(y[node]))
        planted = np.array([{a, b} == {node, NODES + node} for a, b, _ in explanation.edges])
        incident_edges = [edge for edge in explanation.edges if node in edge[:2]]
        drops = [
            explanation.value
            - classifier.predict_proba(remove_edges(graph, np.array([[a], [b]])), [node])[
                0, y[node]
            ]
            for a, b, _ in (
                explanation.edges[0],
                explanation.edges[rng.integers(len(explanation.edges))],
                incident_edges[rng.integers(len(incident_edges))],
            )
        ]
        auc = compute_roc_auc(planted, np.array([score for *_, score in explanation.edges]))
        rows.append([auc, explanation.features[0][0] == f"feature {y[node]}", *drops])
    names = (
        "edge AUC",
        "planted feature first",
        "drop, top edge",
        "drop, random edge",
        "drop, random own edge",
    )
    return dict(zip(names, np.nanmean(rows, axis=0), strict=True))


def measure_sign_agreement(name):
    graph, y, runs = tables.load_splits(tables.ROWS[name], 0)
    train, val, test = runs[0]
    model = NodeClassifier(random_state=0).fit(graph, y, train, val)
    full_probabilities, columns, edges, seconds = model.predict_proba(graph)[:, 1], [], [], []

    def has_same_sign(score, changed, node):
        return np.sign(score) == np.sign(
            full_probabilities[node] - model.predict_proba(changed)[node, 1]
        )

    for node in test[np.argsort(-full_probabilities[test])[:100]]:
        start = time.perf_counter()
        explanation = model.explain(graph, positions(node), output=True)
        seconds.append(time.perf_counter() - start)
        for column, score in explanation.features[:3]:
            x, j = graph.x.copy(), graph.feature_names.index(column)
            x[:, j] = (
                np.median(x[:, j])
                if j in model.scaling_.skewed
                else model.scaling_.arrays["shift"][j]
            )
            columns.append(has_same_sign(score, graph.replace(x=x), node))
        for *ends, score in explanation.edges[:3]:
            edges.append(
                has_same_sign(score, remove_edges(graph, graph.select(ends)[:, None]), node)
            )
    return (
        f"{np.mean(columns):.1%}",
        f"{np.mean(edges):.1%}",
        harness.format_duration(np.median(seconds)),
    )


if __name__ == "__main__":
    harness.print_header("graph", "columns' signs", "edges' signs", "one explanation")
    for name in "partner", "fraud":
        harness.print_row(name, *measure_sign_agreement(name))
    print()
    for index, model in enumerate(["gcn", "sage", "resgcn"]):
        results = [measure_explanations(model, seed) for seed in range(3)]
        if index == 0:
            harness.print_header("model", *results[0])
        harness.print_row(
            model, *(f"{np.mean([r[name] for r in results]):.3f}" for name in results[0])
        )
