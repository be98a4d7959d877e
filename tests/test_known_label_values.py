"""The estimator and the row runtimes agree on unusual values of known labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_known_labels import EDGE_TABLE, IDS, IS_TEST, LABELS, NODE_TABLE, fit_model, hide_labels
from test_raw_rows import run_runtime
from test_runtime import export_directory, node, predict_command  # noqa: F401

import minigcn
from minigcn.runtime import open_model, predict_rows

TABLES = {"edges": EDGE_TABLE, "nodes": NODE_TABLE[["id", "x"]]}
ROWS = {name: table.to_dict("records") for name, table in TABLES.items()}
GRAPH = minigcn.read_tables(**TABLES).graph


def test_runtimes_treat_placeholders_as_unknown(export_directory, predict_command):  # noqa: F811
    y = LABELS["numbers"]
    model = fit_model(y, GRAPH, True)
    known_labels = dict(
        zip(IDS, np.where(IS_TEST[:, None], [-999, 99999], y).tolist(), strict=True)
    )
    rows = run_runtime(export_directory, predict_command, model, **ROWS, known_labels=known_labels)
    expected = model.predict(GRAPH, known_labels=hide_labels(y, IS_TEST))
    assert model.known_label_strength_.any()
    assert_allclose([row["prediction"] for row in rows], expected, atol=1e-4)


def test_multilabel_value_must_be_a_list_of_names_or_one_name(tmp_path):
    pytest.importorskip("onnxruntime")
    fit_model(LABELS["flags"], GRAPH, False).to_onnx(tmp_path / "m.onnx", features="columns")
    session = open_model(tmp_path / "m.onnx")
    for label in {"0": False, "1": False}, "01":
        with pytest.raises(ValueError, match="needs a list of any of"):
            predict_rows(session, **ROWS, known_labels={IDS[0]: label})
    expected = predict_rows(session, **ROWS, known_labels={IDS[0]: ["1"]})
    assert predict_rows(session, **ROWS, known_labels={IDS[0]: "1"}) == expected
    with pytest.raises(ValueError, match=r"nodes\[0\] is 'a', but a row must map column names"):
        predict_rows(session, ["a"], [])


@pytest.mark.parametrize(
    ("kind", "message"),
    [("logged", "not numeric"), ("classes", "not a class of the model, such as 'high'")],
)
def test_invalid_label_error_names_the_node(kind, message):
    model = fit_model(LABELS[kind], GRAPH, kind == "logged")
    with pytest.raises(ValueError, match=f"{IDS[3]}.* has 'other', which is {message}"):
        model.predict(GRAPH, known_labels={IDS[1]: LABELS[kind][1], IDS[3]: "other"})
