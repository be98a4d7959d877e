"""Published graph formats: each is read correctly, or rejected with an error that names the fix."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import mmwrite
from test_tables import BASE_COLUMNS, NO_EDGES, ROW_COUNT, check_error, get_edge_ids, read_csv  # noqa: F401

from minigcn import NodeClassifier, read_tables

PATH_EDGES = [("1", "2"), ("2", "3"), ("3", "4")]
FRAME = pd.DataFrame({"source": [1, 2, 3], "target": [2, 3, 4], "weight": [2, 0.5, 3]})
NETWORK = nx.from_pandas_edgelist(FRAME.astype({"source": str, "target": str}), edge_attr=True)
LOGNORMAL = np.random.default_rng(0).lognormal(size=ROW_COUNT)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("e.parquet", FRAME.to_parquet),
        ("e.xlsx", lambda path: FRAME.to_excel(path, index=False, startrow=2)),
        ("e.graphml", lambda path: nx.write_graphml(NETWORK, path)),
        ("e.gml", lambda path: nx.write_gml(NETWORK, path)),
        ("e.gexf", lambda path: nx.write_gexf(NETWORK, path)),
        ("e.net", lambda path: nx.write_pajek(NETWORK, path)),
        ("e.mtx", lambda path: mmwrite(path, nx.adjacency_matrix(NETWORK), comment="a b\nc")),
    ],
)
def test_suffix_selects_reader(name, write, tmp_path):
    write(tmp_path / name)
    graph = read_tables(tmp_path / name).graph
    weights = dict(
        zip(map(frozenset, get_edge_ids(graph)), graph.edge_weight.tolist(), strict=True)
    )
    assert weights == dict(zip(map(frozenset, PATH_EDGES), FRAME.weight, strict=True))
    assert graph.edge_index.shape == (2, 3)
    (tmp_path / name).write_text("<nonsense")
    with pytest.raises(ValueError, match=name):
        read_tables(tmp_path / name)


def test_graphml_gives_node_attributes_and_isolated_nodes(tmp_path):
    network = nx.DiGraph(PATH_EDGES)
    network.add_node("5")
    nx.set_node_attributes(
        network, {n: {"team": "ab"[int(n) % 2], "size": int(n) ** 2} for n in network}
    )
    nx.write_graphml(network, path := tmp_path / "g.graphml")
    assert read_tables(path).graph.num_nodes == 5
    data = read_tables(path, path, label="team")
    assert (data.graph.x.ravel().tolist(), data.y.tolist()) == ([1, 4, 9, 16, 25], list("babab"))
    assert "is directed" in data.notes[0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_non_utf8_file_requires_encoding(read_csv, encoding):
    text = "source,target\nJosé,Zoë\n".encode(encoding)
    with pytest.raises(ValueError, match="encoding='cp1252'") as caught:
        read_csv(text, None)
    check_error(caught, "--encoding")
    assert get_edge_ids(read_csv(text, None, encoding=encoding).graph) == [("José", "Zoë")]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('"V1","V2"\n1,2\n2,3\n3,4\n', {}),
        (":START_ID(Person),role,:END_ID(Person),:TYPE\n1,x,2,K\n2,x,3,K\n3,y,4,K\n", {}),
        ("graph_id,src_id,dst_id\n0,1,2\n0,2,3\n0,3,4\n", {}),
        ("% sym positive\n% 3 4 4\n1 2 5\n2 3 1\n% end of a b\n3 4 2\n", {"weight": "3"}),
        ("%sym\n1 2\n2 3\n3 4\n", {}),
        ("user_id,friend_id\n1,2\n2,3\n3,4\n", {}),
        ("paper,cited_paper\n1,2\n2,3\n3,4\n", {}),
        ("follower,followee\n1,2\n2,3\n3,4\n", {}),
        ("source_page,target_page\n1,2\n2,3\n3,4\n", {}),
        ("userId,movieId\n1,2\n2,3\n3,4\n", {"one_sided": True}),
    ],
)
def test_headers_and_comments_of_other_tools(read_csv, text, options):
    assert get_edge_ids(read_csv(text, None, **options).graph) == PATH_EDGES


CYCLE_EDGES = "".join(f"{i} {i % 12 + 1}\n" for i in range(1, 13))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"edges": "userId,movieId,rating\n1,2,5\n2,1,3\n"}, "two entity types.*--one-sided"),
        ({"edges": ":START_ID(Person),:END_ID(Film)\n1,2\n2,1\n"}, "two entity types"),
        ({"edges": "graph_id,src,dst\na,0,1\nb,0,2\n"}, "line 3.*graphs 'a' and 'b'.*--nodes"),
        ({"edges": "rater_id,movie_id\n1,2\n2,1\n"}, "two entity types"),
        ({"edges": "product_id,producer_id\n1,2\n2,1\n"}, "two entity types"),
        ({"edges": "user_id,user_group_id\n1,2\n2,1\n"}, "two entity types"),
        ({"nodes": "id,v\na,[0.5 ... 1.]\nb,[1.5 ... 1.]\nc,\n"}, "line 2.*truncated"),
        ({"edges": "% bip unweighted\n1 2\n2 1\n"}, "two entity types"),
        ({"edges": "1 2\n2 3 5\n3 4 5\n4 5 5\n", "weight": "3"}, "line 1: this row has 2 cells"),
        ({"edges": "12 12 12\n" + CYCLE_EDGES}, "line 1: this row has 3 cells"),
        ({"edges": "12 12\n" + CYCLE_EDGES}, "numbers of nodes and edges.*--header"),
        ({"edges": "0,1,1,0,0\n" * 5, "weight": False}, "is an adjacency matrix"),
        (
            {
                "edges": "a,b\n0,1\n1,2\n",
                "nodes": "id,new\n70,0\n80,1\n90,2\n",
                "drop_unknown_nodes": True,
            },
            "pass --id new",
        ),
        (
            {"edges": "a,b\n0,1\n", "nodes": "id\nx\ny\n", "drop_unknown_nodes": True},
            "None of the edges",
        ),
        (
            {"edges": "a,b\n31,7\n", "nodes": pd.DataFrame({"age": [20, 30]}, index=[31, 7])},
            "the index: call .reset_index",
        ),
        ({"edges": CYCLE_EDGES, "nodes": CYCLE_EDGES, "label": "team"}, "no header.*its number"),
        (
            {"nodes": "id,y,train_mask,test_mask\na,p,1,0\nb,q,1,1\nc,p,0,1\n", "label": "y"},
            "line 3, column 'test_mask'.*in train too",
        ),
        (
            {"nodes": 'id,v\na,"[0.5, 1]"\nb,"[1.5, 1]"\nc,"[0.5, 1, 2]"\n'},
            "line 4.*list of 2 numbers",
        ),
    ],
)
def test_ambiguous_table_raises(read_csv, tables, message):
    with pytest.raises(ValueError) as caught:
        read_csv(**({"nodes": None} if "edges" in tables else {}) | tables)
    check_error(caught, message)


@pytest.mark.parametrize(("name", "message"), [("f.json", "long table"), ("DS_A.txt", "TUDataset")])
def test_unsupported_format_error_names_alternative(name, message, tmp_path):
    (tmp_path / name).write_text("1, 2\n")
    with pytest.raises(ValueError, match=message):
        read_tables(tmp_path / name)


def test_unused_edge_columns_are_reported(read_csv):
    data = read_csv("1 2 5 170\n2 3 1 171\n", None, weight=False)
    assert data.notes[0].endswith("column 3, column 4.")


@pytest.mark.parametrize("ids", [["7", "35", "1", "20"], ["ann", "bob", "cat", "dan"]])
def test_headerless_nodes_keep_first_row_and_take_column_numbers(read_csv, ids):
    nodes = "".join(f"{node}\t{i % 2}\t{i * i}.5\t{'pq'[i // 2]}\n" for i, node in enumerate(ids))
    data = read_csv(None, nodes, label="4")
    assert (data.ids, data.y.tolist()) == (ids, list("ppqq"))
    assert data.graph.x.tolist() == [[0, 0.5], [1, 1.5], [0, 4.5], [1, 9.5]]
    model = NodeClassifier(model="mlp", max_epochs=1).fit(data.graph, data.y)
    assert read_csv(None, nodes, like=model).ids == ids


def test_headerless_first_row_with_column_number_is_data(read_csv):
    data = read_csv(None, "0 0\n1 2\n2 0\n3 2\n", label="2")
    assert (data.ids, data.y.tolist()) == (list("0123"), list("0202"))


@pytest.mark.parametrize("split", [None, "test_mask"])
def test_mask_columns_define_split(read_csv, split):
    nodes = "id,y,train_mask,val_mask,test_mask\na,p,True,False,False\n"
    nodes += "b,q,1,0,0\nc,p,0,1,0\nd,q,0,0,1\n"
    data = read_csv(nodes=nodes, label="y", split=split)
    masks = data.train_mask, data.val_mask, data.test_mask
    assert (np.argmax(masks, axis=0).tolist(), data.graph.x) == ([0, 0, 1, 2], None)


def test_node_ids_may_repeat_across_graphs(read_csv):
    data = read_csv(
        "graph_id,src_id,dst_id\n5,0,1\n6,1,2\n",
        "graph_id,node_id,size\n5,0,0.5\n5,1,1.5\n6,0,2.5\n6,1,3.5\n6,2,4.5\n",
        graphs="graph_id,label\n5,p\n6,q\n",
        label="label",
    )
    assert [get_edge_ids(graph) for graph in data.graphs] == [[("5/0", "5/1")], [("6/1", "6/2")]]
    assert data.notes == []


def test_neo4j_id_column_is_found_by_suffix(read_csv):
    data = read_csv(nodes="name,personId:ID,:LABEL\nAnn,a,P\nBob,b,Q\nCat,c,P\n", label=":LABEL")
    assert data.ids == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("name", "cells", "description"),
    [
        ("h_index", (9 * LOGNORMAL).round(), "number"),
        ("price_index", (100 + 90 * LOGNORMAL).round(), "number"),
        ("lines_of_code", (900 * LOGNORMAL).round(), "number"),
        ("revenue_per_day", 40_000 + 900 * LOGNORMAL, "number"),
        ("finish_time", 12_000 + 900 * LOGNORMAL, "number"),
        ("time", 3e8 + 1e6 * LOGNORMAL, "number"),
        ("signup_day", (44_000 + 90 * LOGNORMAL).round(), "date: days, weekday"),
        ("time", (1.6e12 + 1e9 * LOGNORMAL).round(), "time"),
        ("account_number", (4e7 + 1e6 * LOGNORMAL).round(), "ignored: it numbers the rows"),
        ("store_id", np.arange(ROW_COUNT) % 7, "category, 7 categories"),
        ("tags", [f"{i},{i + 40}" + ",7" * (i % 3) for i in range(ROW_COUNT)], "text, 1 words"),
    ],
)
def test_inference_by_name_requires_matching_values(name, cells, description):
    assert (
        read_tables(NO_EDGES, BASE_COLUMNS | {name: cells}, label="y").columns[name] == description
    )


@pytest.mark.parametrize(
    "format_vector",
    [
        list,
        np.array,
        str,
        lambda v: str(np.array(v)),
        lambda v: str(v)[1:-1],
        lambda v: " ".join(map(str, v)),
    ],
)
@pytest.mark.parametrize("is_integer", [False, True])
def test_vector_cell_formats_give_equal_features(format_vector, is_integer):
    x = np.random.default_rng(0).normal(size=(ROW_COUNT, 7)).round(3)
    x = (x > 0).astype(int) if is_integer else x
    cells = [format_vector(row) for row in x.tolist()]
    data = read_tables(NO_EDGES, BASE_COLUMNS | {"v": [None, *cells[1:]]}, label="y")
    assert data.columns["v"] == "vector, 8 features, blanks filled and flagged"
    assert_allclose(data.graph.x[1:, :7], x[1:], atol=1e-6)
    assert_allclose(data.graph.x[0], [*np.median(x[1:], axis=0), 1], atol=1e-6)
    model = NodeClassifier(model="mlp", max_epochs=1).fit(data.graph, data.y)
    assert_allclose(
        read_tables(None, {"id": ["z"], "v": cells[:1]}, like=model).graph.x[0, :7], x[0], atol=1e-6
    )


@pytest.mark.parametrize(
    ("cell", "other", "value"),
    [("1,250", "3", 1.25), ("1.250", "3", 1250), ("1.25", "3.5", 1.25), ("1,250", "3.5", None)],
)
def test_like_uses_decimal_mark_of_training(read_csv, cell, other, value):
    data = read_csv("from;to;weight\na;b;0,5\n", "id;y;v\na;p;1,93\nb;q;1,5\nc;p;2\n", label="y")
    model = NodeClassifier(model="mlp", max_epochs=1).fit(data.graph, data.y)
    tables = f'from,to,weight\na,b,"{cell}"\n', f'id,v\na,"{cell}"\nb,{other}\n'
    if value is None:
        with pytest.raises(ValueError, match="decimal=','"):
            read_csv(*tables, like=model)
    else:
        graph = read_csv(*tables, like=model).graph
        assert graph.x[0, 0] == graph.edge_weight[0] == value


def test_unknown_node_error_with_like_requests_neighbour_rows(read_csv):
    data = read_csv(nodes="id,y,v\na,p,1.5\nb,q,3\nc,p,2\n", label="y")
    model = NodeClassifier(model="mlp", max_epochs=1).fit(data.graph, data.y)
    with pytest.raises(ValueError, match="also needs a row for each old node"):
        read_csv("source,target\nz,a\n", "id,v\nz,1\n", like=model)


@pytest.mark.parametrize("template", ["[np.float64({}), np.float32(2.0)]", "tensor([[{}, 2.]])"])
def test_numpy_and_torch_reprs_parse_as_vectors(template):
    data = read_tables(None, {"id": ["a", "b"], "v": [template.format(0.5), template.format(-1.5)]})
    assert data.graph.x.tolist() == [[0.5, 2], [-1.5, 2]]


def test_year_header_is_not_column_number(read_csv):
    data = read_csv(
        None, "country,2019,2020\nno,2011,1\nse,2013,0\ndk,2017,1\nfi,2012,0\n", label="2020"
    )
    assert data.ids == ["no", "se", "dk", "fi"]


def test_integer_training_column_leaves_decimal_mark_unknown(read_csv):
    data = read_csv(None, "id\tdose\ty\na\t1\tp\nb\t2\tq\nc\t2\tp\nd\t7\tq\n", label="y")
    model = NodeClassifier(model="mlp", max_epochs=1).fit(data.graph, data.y)
    with pytest.raises(ValueError, match="decimal=','"):
        read_csv(None, "id\tdose\nz\t1,250\n", like=model)


def test_graphml_defaults_fill_missing_attributes(tmp_path):
    network = nx.Graph(edge_default={"weight": 7.0}, node_default={"age": 9.0})
    network.add_nodes_from([("a", {"age": 1.0}), "b", ("c", {"age": 3.0})])
    network.add_edges_from([("a", "b", {"weight": 2.0}), ("b", "c")])
    nx.write_graphml(network, path := tmp_path / "g.graphml")
    graph = read_tables(path, path).graph
    assert (graph.edge_weight.tolist(), graph.x.tolist()) == ([2, 7], [[1], [9], [3]])


def test_one_based_matrix_with_zero_based_ids_raises(tmp_path):
    mmwrite(path := tmp_path / "e.mtx", np.eye(3, k=1) * [0, 1, 0])
    with pytest.raises(ValueError, match="from 0, and the other from 1"):
        read_tables(path, {"id": [0, 1, 2]})
