import numpy as np
import pytest
from graphs import make_random_case, randomize_weights
from tasks import TASKS
from test_tasks import every_model

import minigcn
from benchmarks.explanations import measure_explanations
from minigcn import Graph, ops
from minigcn.graph.pairs import encode_pairs


def test_planted_causes_rank_first():
    result = measure_explanations("gcn", seed=0)
    assert result["edge AUC"] > 0.9
    assert result["planted feature first"] > 0.9
    assert result["drop, top edge"] > 5 * abs(result["drop, random edge"])


@every_model
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_score_equals_ablation_on_full_graph(name, sparse, directed):
    graph = make_random_case(25, 40, directed=directed, weighted=True, sparse=sparse).graph
    model = TASKS["node classes"].fit(graph, model=name, scaling="none")
    randomize_weights(model.model_)
    node, x = int(graph.degrees.argmax()), ops.densify(graph.x).data
    explanation = model.explain(graph, node, output="b")

    def compute_log_odds(changed):
        z = model.fitted_.predict(changed, "logits")[node].astype(float)
        return z[1] - np.logaddexp(z[0], z[2])

    def assert_drop(score, **changes):
        assert score == pytest.approx(
            compute_log_odds(graph) - compute_log_odds(graph.replace(**changes)), abs=2e-3
        )

    assert explanation.columns or name == "structure"
    for column in explanation.columns:
        is_column = np.arange(3) == int(column.name[-1])
        assert column.value == pytest.approx(x[node, is_column][0])
        assert_drop(dict(explanation.features)[column.name], x=x * ~is_column)
        assert_drop(column.own + column.neighbours, x=x * ~is_column)
        assert_drop(column.own, x=x * ~np.outer(np.arange(25) == node, is_column))
    assert bool(explanation.edges) == (name != "mlp")
    for source, target, score in explanation.edges[:10]:
        is_retained = encode_pairs(graph.edge_index, graph) != encode_pairs(
            np.array([[source], [target]]), graph
        )
        assert_drop(
            score,
            edge_index=graph.edge_index[:, is_retained],
            edge_weight=graph.edge_weight[is_retained],
        )


def test_explanation_names_source_columns_and_values():
    rng = np.random.default_rng(0)
    views = rng.lognormal(8, 2, 300).round()
    nodes = {"id": np.arange(300), "views": views, "plan": rng.choice(["pro", "free"], 300)}
    data = minigcn.read_tables(None, nodes | {"y": np.where(views > 2e4, "a\nb", "no")}, label="y")
    model = minigcn.NodeClassifier(model="resmlp", random_state=0).fit(data.graph, data.y)
    explanation = model.explain(
        data.graph, str(node := views.argmax())
    )  # where the gradient is flat
    assert explanation.features[0][0] == "views"
    assert {column[:2] for column in explanation.columns} == {
        ("views", views[node]),
        ("plan", nodes["plan"][node]),
    }
    assert str(explanation).isascii()
    assert str(explanation).startswith(f"Node {node}: a b (probability")


def test_edge_score_equals_closed_form():
    graph = Graph(
        [[1.0], [2.0], [-4.0], [9.0]],
        [[1, 2], [0, 0]],
        directed=True,
        node_ids="abcd",
        feature_names=["v"],
    )
    model = TASKS["node numbers"].fit(graph, model="sgc", hops=1, scaling="none")
    model.model_.linear.weight.data[:] = 1 / model.target_.deviation
    explanation = model.explain(graph, "a")
    # Without one of them, the other's message and a's own are divided by a smaller degree.
    full_output = 1 / 3 - 2 / 3**0.5
    assert explanation.edges == [
        ("b", "a", pytest.approx(full_output - (1 / 2 - 4 / 2**0.5))),
        ("c", "a", pytest.approx(full_output - (1 / 2 + 2 / 2**0.5))),
    ]
    assert explanation.features == [("v", pytest.approx(1 / 3 - 2 / 3**0.5))]
    assert model.explain(graph, 3).edges == []
    for unknown in "z", 4, -1:
        with pytest.raises(ValueError, match=r"not in the graph|numbered 0 to 3"):
            model.explain(graph, unknown)
