"""Graph formats and workbooks, as the programs that write them do."""

import gzip
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from test_tables import get_edge_ids

from minigcn import load, read_tables
from minigcn.cli import main
from minigcn.graph.warning import DataWarning

ARCS = [("a", "b"), ("b", "c"), ("d", "a")]
PAJEK_VERTICES = '*Vertices 4\n1 "a"\n2 "b"\n3 "c"\n4 "d"\n'


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        (path := tmp_path / name).write_text(text, "utf-8")
        return path

    return write_text


def read_arcs(path, **options):
    return sorted(get_edge_ids(read_tables(path, directed=True, **options).graph))


def write_json(convert):
    return lambda network, path: path.write_text(json.dumps(convert(network)))


WRITERS = {
    "g.graphml": nx.write_graphml,
    "g.graphml.gz": nx.write_graphml,
    "g.gexf": nx.write_gexf,
    "g.gml": nx.write_gml,
    "g.net": nx.write_pajek,
    "g.json": write_json(nx.node_link_data),
    "g.cyjs": write_json(nx.cytoscape_data),
    "g.adjlist": nx.write_adjlist,
    "g.edgelist": nx.write_edgelist,
}


@pytest.mark.parametrize("name", WRITERS)
def test_directed_network_gains_no_reverse_edges(name, tmp_path):
    WRITERS[name](nx.DiGraph(ARCS), tmp_path / name)
    assert read_arcs(tmp_path / name) == ARCS


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_attribute_dicts_give_weights_and_features(delimiter, tmp_path):
    network = nx.Graph()
    network.add_edge("a", "b", weight=np.float64(2.5), cost=0.5)
    network.add_edge("b", "c", cost=1.5)
    nx.write_edgelist(network, path := tmp_path / "g.txt", delimiter=delimiter)
    graph = read_tables(path).graph
    assert (graph.edge_weight.tolist(), graph.edge_attr.tolist()) == ([2.5, 1], [[0.5], [1.5]])


@pytest.mark.parametrize(
    ("attributes", "ids"),
    [
        (["", "", ""], "012"),
        (['name "a"', 'name "b"', 'name "é"'], "abé"),
        (['label "a"', 'label "a"', 'label "c"'], "012"),
        (['label "a"', "", 'label "c"'], "012"),
    ],
)
def test_gml_ids_and_repeated_edges(write_file, attributes, ids):
    nodes = "".join(f"node [ id {i} {text} ]\n" for i, text in enumerate(attributes))
    edges = "edge [ source 0 target 1 ]\n" * 2 + "edge [ source 1 target 2 ]\n"
    path = write_file("g.gml", f'Creator "igraph"\ngraph\n[\ndirected 1\n{nodes}{edges}]\n')
    assert read_arcs(path) == [(ids[0], ids[1]), (ids[0], ids[1]), (ids[1], ids[2])]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "g.gexf",
            '<gexf xmlns="http://www.gexf.net/1.3"><graph defaultedgetype="directed"><edges>'
            '<edge id="0" source="a" target="b"/>'
            '<edge id="1" source="b" target="c" type="undirected"/></edges></graph></gexf>',
        ),
        (
            "g.graphml",
            '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
            '<graph edgedefault="undirected"><edge source="a" target="b" directed="true"/>'
            '<node id="a"><graph><edge source="b" target="c"/></graph></node></graph></graphml>',
        ),
        ("g.net", PAJEK_VERTICES + "*Arcs\n1 2\n*Edges\n2 3\n"),
        ("g.net", PAJEK_VERTICES + "% a comment\n*Edgeslist\n2 3\n\n*Arcslist\n1 2\n"),
        ("g.net", PAJEK_VERTICES + "*Matrix\n0 1 0 0\n0 0 1 0\n0 1 0 0\n0 0 0 0\n"),
        ("g.sif", "a pp b\nb pp c\nc pd b\nd\n"),
    ],
)
def test_mixed_directions_and_sections(write_file, name, text):
    assert read_arcs(write_file(name, text)) == [("a", "b"), ("b", "c"), ("c", "b")]


def test_pajek_vertices_without_unique_labels_keep_their_numbers(write_file):
    path = write_file(
        "g.net", '*Vertices 4 2\n1 "a"\n2 "a"\n*Arcs :1 "x"\n1 3 2\n*Arcs :2 "y"\n2 4'
    )
    graph = read_tables(path, directed=True).graph
    assert (get_edge_ids(graph), graph.num_nodes) == ([("1", "3"), ("2", "4")], 4)
    assert (graph.edge_weight.tolist(), list(graph.edge_type)) == ([2, 1], ["x", "y"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.net", PAJEK_VERTICES + "*Arcs\n1 9\n", "line 7.*vertex 9"),
        ("g.net", PAJEK_VERTICES + "*Partition\n", "line 6.*not supported"),
        ("g.graphml", "<graphml><graph/><graph/></graphml>", "2 graphs"),
        ("g.txt", "1 2 {}\nNew York 3 {}\n", "line 2"),
        ("g.dot", "graph {\na -- b;\n}\n", "as GraphML"),
    ],
)
def test_invalid_graph_file_error_names_cause(write_file, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_tables(write_file(name, text))


def test_xml_file_keeps_its_declared_encoding(tmp_path):
    text = "\n".join(nx.generate_graphml(nx.DiGraph([("a", "b")]))).replace('"b"', '"é"')
    for encoding in "utf-8", "utf-16":
        content = f'<?xml version="1.0" encoding="{encoding}"?>\n{text}'.encode(encoding)
        (path := tmp_path / "g.graphml.gz").write_bytes(gzip.compress(content))
        assert read_arcs(path) == [("a", "é")]


def write_workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, columns in sheets.items():
            pd.DataFrame(columns).to_excel(writer, sheet_name=name, index=False)
    return path


def test_sheets_with_one_header_form_one_table(tmp_path):
    path = write_workbook(
        tmp_path / "w.xlsx",
        Empty={},
        May={"source": ["a", "b"], "target": ["b", "c"]},
        June={"Target": ["a"], "Source": ["d"]},
        About={"author": ["ann"]},
    )
    with pytest.warns(DataWarning, match="one table: May, June.*Not read.*About"):
        assert read_arcs(path) == ARCS


def test_sheet_is_selected_by_table_name(tmp_path):
    nodes, edges = {"id": list("abc"), "size": [1.5, 2.5, 4]}, {"source": ["a"], "target": ["b"]}
    path = write_workbook(tmp_path / "w.xlsx", Nodes=nodes, Edges=edges)
    graph = read_tables(path, path).graph
    assert (get_edge_ids(graph), graph.x.ravel().tolist()) == ([("a", "b")], nodes["size"])


@pytest.mark.parametrize("name", list(WRITERS)[:6])
@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph])
def test_declared_direction_is_the_default(name, graph_class, tmp_path):
    WRITERS[name](graph_class(ARCS), path := tmp_path / name)
    assert read_tables(path).graph.directed == (graph_class is nx.DiGraph)
    assert not read_tables(path, directed=False).graph.directed
    assert not read_tables(path, two_sided=True).graph.directed


@pytest.mark.parametrize(
    "text",
    ["% asym\n1 2\n2 3\n", "# Directed graph: a\n1\t2\n", "Source,Target,Type\n1,2,Directed\n"],
)
def test_text_file_declares_direction(write_file, text):
    assert read_tables(write_file("e.txt", text)).graph.directed


@pytest.mark.parametrize(("flags", "is_directed"), [([], True), (["--no-directed"], False)])
def test_command_and_model_keep_direction(flags, is_directed, tmp_path):
    network = nx.cycle_graph(12, nx.DiGraph)
    nx.set_node_attributes(network, {node: "pq"[node % 2] for node in network}, "y")
    nx.write_graphml(network, path := str(tmp_path / "g.graphml"))
    output = str(tmp_path / "m.npz")
    tables = ["--edges", path, "--nodes", path, "--label", "y"]
    main(["fit", *tables, "--model", "gcn", "--max-epochs", "1", "-o", output, *flags])
    assert read_tables(path, path, like=load(output)).graph.directed == is_directed


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("g.gexf", lambda i: {"viz": {"color": {"r": i % 2, "g": 0, "b": 0, "a": 1.0}}}),
        ("g.gml", lambda i: {"graphics": {"fill": ["red", "blue"][i % 2], "x": i}}),
        ("g.graphml", lambda i: dict.fromkeys(["r", "g", "b", "x", "y", "size"], i % 3)),
        ("g.net", lambda i: {"x": i % 3, "ic": ["Red", "Blue"][i % 2]}),
    ],
)
def test_drawing_attributes_are_no_features(name, draw, tmp_path):
    network = nx.path_graph(12)
    nx.set_node_attributes(network, {i: draw(i) | {"age": f"{i * i}.5"} for i in network})
    WRITERS[name](network, path := tmp_path / name)
    assert read_tables(path, path).graph.feature_names == ("age",)
    if "x" in draw(0):
        assert read_tables(path, path, number="x").graph.feature_names == ("age", "x")
