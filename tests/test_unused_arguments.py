"""An argument in Python that cannot apply is refused or reported."""

import numpy as np
import pytest
from tasks import TASKS

import minigcn

EDGES = {"source": ["a", "b", "c"], "target": ["b", "c", "d"], "cost": [1, 2, 2]}


@pytest.mark.parametrize(
    "option", [{"weight": "cost"}, {"edge_type": "cost"}, {"directed": True}, {"two_sided": True}]
)
def test_table_option_that_contradicts_model_is_refused(option):
    graph = minigcn.read_tables(EDGES).graph
    model = minigcn.NodeClassifier(model="gcn", max_epochs=1).fit(graph, [0, 1, 0, 1])
    with pytest.raises(ValueError, match=f"was trained on .* Omit {min(option)}="):
        minigcn.read_tables(EDGES, like=model, **option)


@pytest.mark.parametrize(
    ("task_name", "options"),
    [("graph classes", {"node_vectors": True}), ("links", {"temperature": 1, "loss": "pairs"})],
)
def test_estimator_reports_option_that_task_does_not_use(task_name, options):
    task = TASKS[task_name]
    notes = task.fit(task.generate_data(30), **options).notes_
    assert f"The option {next(iter(options))} has no effect" in " ".join(notes)


@pytest.mark.parametrize(
    ("task_name", "is_featureless", "options"),
    [
        ("embeddings", False, {"validation_share": 0.3}),
        ("embeddings", False, {"patience": 2}),
        ("node classes", False, {"stopping": "recent_mean", "validation_share": 0}),
        ("node classes", True, {"scaling": "rows"}),
        ("graph numbers", True, {"scaling": "none"}),
        ("links", True, {"node_vectors": True}),
        ("node numbers", True, {"node_vectors": False}),
        ("node classes", False, {"inner_weight_decay": 0.1, "num_layers": 1}),
        ("node classes", False, {"num_neighbors": 2, "batch_size": 8, "model": "mlp"}),
    ],
)
def test_option_is_reported_only_if_it_has_nothing_to_act_on(task_name, is_featureless, options):
    name, value = next(iter(options.items()))
    note, task, control = (
        f"The option {name} has no effect",
        TASKS[task_name],
        TASKS["node classes"],
    )
    notes = task.fit(task.generate_data(30, featureless=is_featureless), **options).notes_
    assert note in " ".join(notes)
    notes = control.fit(control.generate_data(60), batch_size=8, **{name: value}).notes_
    assert note not in " ".join(notes)


def test_validation_share_beside_given_validation_data_is_reported():
    graph, y = TASKS["links"].generate_data(30), np.arange(30) % 2
    options = {"model": "gcn", "max_epochs": 1, "validation_share": 0.3}
    for model in (
        minigcn.NodeClassifier(**options).fit(graph, y, val_mask=np.arange(30) < 9),
        minigcn.LinkPredictor(**options).fit(graph, graph.edge_index[:, :9]),
    ):
        assert "The option validation_share has no effect" in " ".join(model.notes_)


@pytest.mark.parametrize("name", ["use_bias", "scale_weights", "calibrate"])
def test_boolean_option_refuses_text(name):
    task = TASKS["node classes"]
    with pytest.raises(ValueError, match=f"{name} is 'False', but must be one of True, False"):
        task.fit(task.generate_data(9), **{name: "False"})


def test_embedder_with_features_reports_unused_validation_share():
    graph = minigcn.Graph([[0.0], [1.0], [3.0]], [[0, 1], [1, 2]])
    for share, count in ("auto", 0), (0.3, 1):
        model = minigcn.NodeEmbedder(validation_share=share, max_epochs=1).fit(graph)
        assert sum("validation_share has no effect" in note for note in model.notes_) == count
