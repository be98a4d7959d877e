from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigcn
from minigcn import Parameter, Tape, detect_anomaly, plot, relu
from minigcn.explain.result import Explanation


def read_svg_texts(path):
    return [
        element.text for element in ElementTree.parse(path).iter() if element.tag.endswith("text")
    ]


def test_tape_table_lists_values_and_gradients():
    w = Parameter([3.0, -4.0])
    with Tape() as tape:
        loss = (relu(w) * 2).sum()
    (w * 1).sum()
    loss.backward()
    assert [entry.name for entry in tape.entries] == [
        "parameter",
        "relu",
        "constant",
        "multiply",
        "total",
    ]
    assert tape[1].grad.tolist() == [2, 2]
    assert tape[3].seconds > 0 < tape[3].backward_seconds
    lines = [line.split() for line in str(tape).splitlines()]
    assert lines[1] == ["0", "parameter", "2", "5", "2"]
    assert lines[2][:6] == ["1", "relu", "0", "2", "3", "2.83"]


def test_tape_diagram_escapes_names(tmp_path):
    model = minigcn.Module()
    model.parts = {"<script>&": Parameter([1.0])}
    with Tape(model) as tape:
        relu(model.parameters()[0])
    tape.save(tmp_path / "tape.svg")
    assert {"0  parts.<script>&", "1  relu"} <= set(read_svg_texts(tmp_path / "tape.svg"))
    (arrow,) = [
        e for e in ElementTree.parse(tmp_path / "tape.svg").iter() if e.get("fill") == "none"
    ]
    assert "marker-start" in arrow.attrib  # it points back at the parameter
    assert tape._repr_svg_() == (tmp_path / "tape.svg").read_text()


def test_backward_steps_and_retain_grad():
    w = Parameter([1.0, -1.0])
    hidden = (w * 3).retain_grad()
    steps = (relu(hidden) * 5).sum().backward_steps()
    visited = [(y.step.primitive, dy.tolist(), w.grad) for y, dy in steps]
    assert visited == [
        ("total", 1, None),
        ("multiply", [1, 1], None),
        ("relu", [5, 5], None),
        ("multiply", [5, 0], None),
    ]
    assert_allclose([hidden.grad, w.grad], [[5, 0], [15, 0]])


def test_detect_anomaly_names_first_failing_primitive():
    with detect_anomaly():
        with pytest.raises(
            FloatingPointError, match=r"power.*NaN in the forward pass. Its inputs were finite"
        ):
            relu(Parameter([-1.0]) ** 0.5)
        with pytest.raises(FloatingPointError, match=r"relu.*input 0 was not finite"):
            relu(Parameter([np.nan]))
        with pytest.raises(
            FloatingPointError, match=r"power.*infinity in the gradient of its input 0"
        ):
            (relu(Parameter([0.0])) ** 0.5).sum().backward()


def test_plots_show_values_and_preserve_labels(tmp_path):
    special_labels = ["$x^$", "_<b>&", "plain"]
    matrix = plot.confusion_matrix(
        [*special_labels, special_labels[0], None],
        [*special_labels, special_labels[1], special_labels[1]],
    )
    assert_allclose(matrix.axes[0].images[0].get_array(), [[0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]])
    explanation = Explanation(
        special_labels[0],
        special_labels[1],
        0.9,
        [(special_labels[1], special_labels[0], 1.0), (special_labels[2], special_labels[1], -0.5)],
        [(special_labels[0], 1.0)],
    )
    for figure in matrix, plot.embeddings(np.eye(3), special_labels), plot.explanation(explanation):
        with pytest.importorskip("matplotlib").rc_context({"svg.fonttype": "none"}):
            plot.save(figure, tmp_path / "picture.svg")
        assert set(special_labels) <= set(read_svg_texts(tmp_path / "picture.svg"))
        assert figure._repr_png_().startswith(b"\x89PNG")


def test_karate_experiment_separates_communities():
    points = np.array(plot.karate_experiment(epochs=(300,)).axes[0].collections[0].get_offsets())
    nearest = np.linalg.norm(points[:, None] - points[[0, 5, 33, 24]], axis=2).argmin(axis=1)
    assert np.mean(nearest == minigcn.datasets.KARATE_COMMUNITIES) > 0.9
