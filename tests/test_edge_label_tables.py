"""Reading tables whose labels are columns of the edges."""

import numpy as np
import pytest

import minigcn
from minigcn import read_tables

FAST = {"model": "mlp", "hidden_dim": 16, "max_epochs": 10, "random_state": 0}
START, DAY = np.datetime64("2024-01-01T00", "s"), np.timedelta64(1, "D")


def generate_ratings(count=200, has_times=True):
    rng = np.random.default_rng(0)
    table = {
        "rating": rng.integers(1, 6, count).astype(float),
        "user": rng.integers(20, size=count),
        "film": rng.integers(15, size=count),
        "weight": rng.normal(size=count),
    }
    return table | ({"time": START + DAY * np.arange(count)} if has_times else {})


def read_ratings(table, **options):
    return read_tables(table, label="rating", numeric_label=True, two_sided=True, **options)


def fit_regressor(data):
    masks = data.train_mask, data.val_mask
    return minigcn.EdgeRegressor(**FAST).fit(
        data.graph, data.pairs, data.y, *masks, time=data.pair_time
    )


def test_labelled_edges_become_pairs_with_split_by_time():
    data = read_ratings(table := generate_ratings())
    ids = np.array(data.graph.node_ids)[data.pairs]
    assert ids.tolist() == [
        [f"source:{u}" for u in table["user"]],
        [f"target:{f}" for f in table["film"]],
    ]
    np.testing.assert_array_equal(data.y, table["rating"])
    np.testing.assert_array_equal(data.pair_time, table["time"])
    np.testing.assert_array_equal(
        data.val_mask + 2 * data.test_mask, np.digitize(range(200), [140, 170])
    )
    np.testing.assert_allclose(data.graph.edge_attr, table["weight"][:, None], rtol=1e-6)
    assert data.graph.edge_label is None and not data.graph.weighted
    assert "validation from 2024-05-20, and test from 2024-06-19" in " ".join(data.notes)


def test_random_split_keeps_duplicate_and_reverse_rows_together():
    rng = np.random.default_rng(0)
    ends = rng.integers(15, size=(2, 300))
    data = read_tables(
        {"source": ends[0], "target": ends[1], "y": rng.integers(2, size=300)}, label="y"
    )
    keys, parts = np.sort(ends, axis=0).T @ [15, 1], data.val_mask + 2 * data.test_mask
    assert set(parts) == {0, 1, 2}
    assert len(set(zip(keys, parts, strict=True))) == len(set(keys))


def test_label_of_nodes_takes_precedence_unless_prefixed():
    edges = {"source": range(20), "target": range(1, 21), "y": list("ab") * 10}
    nodes = {"id": range(21), "y": list("cde") * 7}
    assert read_tables(edges, nodes, label="y").pairs is None
    assert read_tables(edges, nodes, label="edge.y").y.tolist() == edges["y"]


@pytest.mark.parametrize("recode", [lambda y: 20 * y, np.log])
def test_label_in_disguise_is_rejected(recode):
    table = generate_ratings()
    table["stars"] = recode(table["rating"])
    with pytest.raises(ValueError, match="'stars' is the label"):
        read_ratings(table)
    assert read_ratings(table, ignore="stars").graph.num_edge_features == 1


def test_encoders_see_only_training_period():
    data = read_ratings(generate_ratings() | {"device": ["phone", "tv"] * 70 + ["watch"] * 60})
    assert "phone" in str(data.graph.encoding) and "watch" not in str(data.graph.encoding)


def test_node_date_is_age_at_edge_time_and_blank_if_later():
    table, graphs = generate_ratings(), []
    for later in (400, 900):
        days = np.where(np.arange(20) % 2, -10 * np.arange(20), later)
        users = {"id": range(20), "closed_at": START + DAY * days}
        graphs.append(read_ratings(table, nodes=users).graph)
    assert graphs[0].x is None
    np.testing.assert_array_equal(graphs[0].edge_attr, graphs[1].edge_attr)
    is_earlier = table["user"] % 2 == 1
    ages = (np.arange(200) + 10 * table["user"])[is_earlier]
    np.testing.assert_allclose(graphs[0].edge_attr[is_earlier, 0], ages)
    model = fit_regressor(read_ratings(table, nodes=users))
    np.testing.assert_array_equal(
        read_tables(table, users, like=model).graph.edge_attr, graphs[1].edge_attr
    )


def test_history_read_with_model_supplies_newer_labels():
    table = generate_ratings()
    old = {name: column[:150] for name, column in table.items()}
    model = fit_regressor(read_ratings(old))
    new = read_tables({"user": [3, 99], "film": [4, 4], "weight": [0, 0]}, like=model).graph
    predictions = [
        model.predict(read_tables(table | {"rating": y}, like=model).graph, new)
        for y in (
            table["rating"],
            np.r_[old["rating"], [5] * 50],
            np.r_[old["rating"], [None] * 50],
        )
    ]
    assert (predictions[0] != predictions[1]).all()
    del table["rating"]  # the labels of the fit are then the known ones
    np.testing.assert_array_equal(
        model.predict(read_tables(table, like=model).graph, new), predictions[2]
    )


def test_without_times_labels_to_score_are_not_history():
    data = read_ratings(table := generate_ratings(has_times=False))
    model = fit_regressor(data)
    again = read_tables(table, label="rating", like=model)
    np.testing.assert_array_equal(again.test_mask, data.test_mask)
    np.testing.assert_array_equal(
        model.predict(again.graph, again.pairs), model.predict(data.graph, data.pairs)
    )


def test_headerless_label_is_named_by_number(tmp_path):
    table = generate_ratings()
    rows = zip(
        table["user"], table["film"], table["rating"], table["time"].astype(int), strict=True
    )
    (path := tmp_path / "u.data").write_text(
        "".join("\t".join(map(str, row)) + "\n" for row in rows)
    )
    data = read_tables(path, label="3", time="4", numeric_label=True, two_sided=True)
    history = read_tables(path, like=fit_regressor(data)).graph
    np.testing.assert_array_equal(history.edge_label, table["rating"])


def test_labelled_edge_needs_time():
    table = generate_ratings()
    table["time"][7] = "NaT"
    with pytest.raises(ValueError, match="a labelled row needs a time"):
        read_ratings(table)


def test_groups_decide_split_and_folds_despite_repeated_pairs():
    table = generate_ratings(has_times=False) | {"session": np.arange(200) % 20}
    data = read_ratings(table, groups="session")
    assert set(table["session"][data.test_mask]).isdisjoint(table["session"][data.train_mask])
    model = minigcn.EdgeRegressor(**FAST)
    folds = minigcn.cross_validate(model, data.graph, data.y, 2, data.groups)["folds"]
    assert [fold["count"] for fold in folds] == [100, 100]


def test_neighbour_means_are_of_other_side_only():
    users, films = {"id": range(20), "age": range(20, 40)}, {"id": range(15), "cost": range(15)}
    table = generate_ratings()
    model = fit_regressor(read_ratings(table, nodes=users, target_nodes=films))
    assert [
        name for name in model.feature_names_ if "'s neighbours" in name and "mean" in name
    ] == [
        "mean target.cost of source's neighbours",
        "mean age of target's neighbours",
    ]
    empty = {name: column[:0] for name, column in table.items()}
    with pytest.raises(ValueError, match="lists no edge"):
        read_tables(empty, users, target_nodes=films, like=model)
