"""`appnp` with alpha="learned"."""

import numpy as np
import pytest
from graphs import randomize_weights
from numpy.testing import assert_allclose

import minigcn
from benchmarks.workloads import generate_workload
from minigcn import NodeClassifier

WORKLOAD = generate_workload("", 1000, 3000, 5, 3)
GRAPH, LABELS = WORKLOAD.graph(), (WORKLOAD.y, WORKLOAD.train, WORKLOAD.val)


def fit_appnp(labels=LABELS, **options):
    return NodeClassifier(model="appnp", hidden_dim=8, random_state=0, **options).fit(
        GRAPH, *labels
    )


@pytest.mark.parametrize(("label_count", "expected"), [(499, 0.1), (500, "learned")])
def test_default_alpha_depends_on_label_count(label_count, expected):
    labels = WORKLOAD.y, np.arange(label_count), np.arange(900, 1000)
    assert fit_appnp(labels, max_epochs=1).settings_["alpha"] == expected


@pytest.mark.parametrize("batch_size", [None, 400])
def test_learned_hop_weights_follow_formula_in_every_format(batch_size, tmp_path):
    model = fit_appnp(alpha="learned", hops=2, num_layers=1, max_epochs=1, batch_size=batch_size)
    network = model.model_
    assert network.gates.data.all()
    randomize_weights(network)
    h = network.layer_1(model.scaling_(minigcn.Tensor(GRAPH.x))).data
    a, gates = 0.9 * GRAPH.adjacency.csr, 1 + 10 * network.gates.data
    expected = 0.1 * gates[0] * h + 0.1 * gates[1] * (a @ h) + gates[2] * (a @ (a @ h))
    tolerance = 1e-5 * np.abs(expected).max()
    assert_allclose(model.transform(GRAPH, [3, 1]), expected[[3, 1]], atol=tolerance)
    for path, write in (tmp_path / "m.npz", model.save), (tmp_path / "m.onnx", model.to_onnx):
        write(path)
        assert_allclose(minigcn.load(path).transform(GRAPH), expected, atol=tolerance)


def test_gcnii_refuses_learned_alpha():
    with pytest.raises(ValueError, match="alpha is 'learned', but must be a number for gcnii"):
        NodeClassifier(model="gcnii", alpha="learned").fit(GRAPH, *LABELS)
