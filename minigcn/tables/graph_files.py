"""Graph formats: each parser turns a file's content into `GraphRecords`."""

import ast
import io
import json
import re
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from minigcn.columns.column import format_value
from minigcn.extras import import_optional
from minigcn.tables.frames import FrameTable

type Attributes = dict[str, Any]

# A drawing is usually coloured and laid out by class, so its attributes would leak the label.
# Each set counts only if all of it is present: Gephi's GraphML, yEd's, GEXF, and GML.
_DRAWING_ATTRIBUTES = (
    {"r", "g", "b", "x", "y", "size"},
    {"x", "y", "shape_type"},
    *({name} for name in ("viz", "graphics", "LabelGraphics")),
)
_DICT = r"(\{(?:'.*)?\})\s*"
_EDGE_PATTERNS = [
    re.compile(rf'([^\s,;|"]+)[ \t,;|]([^\s,;|"]+)[ \t,;|]{_DICT}'),
    *(re.compile(rf'([^{d}"]+)[{d}]([^{d}"]+)[{d}]{_DICT}') for d in "\t,;|"),
]
_EDGE_WITH_SPLIT_IDS = re.compile(rf'[^\t;|"{{]*[^\s,] {_DICT}')  # New York Boston {}


@dataclass
class GraphRecords:
    """`is_directed` is None if the format does not declare it."""

    nodes: dict[Any, Attributes]
    edges: list[tuple[Any, Any, Attributes]]
    is_directed: bool | None = None
    drawing_names: Iterable[str] = ()

    def to_table(self, name: str, role: str, directed: bool | None) -> FrameTable:
        """Return the edges if `role` is "edges", and else the nodes."""
        if role == "edges":
            edges = self.edges
            if directed and self.is_directed is False:
                edges = edges + [(b, a, data) for a, b, data in edges if a != b]
            rows = [data for _, _, data in edges]
            columns = {"source": [edge[0] for edge in edges], "target": [edge[1] for edge in edges]}
        else:
            rows, columns = list(self.nodes.values()), {"id": list(self.nodes)}
        names = {key for row in rows for key in row}
        drawing_names = set(self.drawing_names).union(
            *filter(names.issuperset, _DRAWING_ATTRIBUTES)
        )
        reasons = dict.fromkeys(drawing_names, "it describes the drawing")
        for key in sorted(names, key=str):
            default = 1 if (role, key) == ("edges", "weight") else None  # as in NetworkX
            column_name = f"{key} attribute" if key in columns else key
            columns[column_name] = [row.get(key, default) for row in rows]
            if key == "id":
                reasons[column_name] = "it names the rows"
        table = FrameTable(columns, name)
        table.ignore_reasons, table.is_declared_directed = reasons, bool(self.is_directed)
        table.declared_nodes = list(map(format_value, self.nodes)) or None
        return table

    def relabel_nodes(self, attribute: str) -> GraphRecords:
        """Use `attribute` as the id, if every node has a different one."""
        label_of = {node: format_value(data.get(attribute)) for node, data in self.nodes.items()}
        if len(set(label_of.values()) - {""}) < len(label_of):
            return self
        nodes = {
            label_of[node]: {key: value for key, value in data.items() if key != attribute}
            for node, data in self.nodes.items()
        }
        edges = [(label_of[a], label_of[b], data) for a, b, data in self.edges]
        return GraphRecords(nodes, edges, self.is_directed, self.drawing_names)


def parse_graphml(content: bytes) -> GraphRecords:
    from xml.etree import ElementTree

    root = ElementTree.fromstring(content)
    if (graph_count := len(root.findall("{*}graph"))) > 1:
        raise ValueError(f"it holds {graph_count} graphs. Save each in a file of its own")
    for node in root.iterfind(".//{*}node/{*}graph/.."):
        node.set("yfiles.foldertype", "group")  # NetworkX skips any other nested graph
    _unify_directions(root, "edgedefault", "directed", ("true", "false"))
    file = io.BytesIO(ElementTree.tostring(root))
    return _from_networkx(import_optional("networkx").read_graphml(file))


def parse_gexf(content: bytes) -> GraphRecords:
    from xml.etree import ElementTree

    # Gephi has written this version's namespace with "www.", which NetworkX does not know.
    root = ElementTree.fromstring(content.replace(b"//www.gexf.net/1.3", b"//gexf.net/1.3"))
    _unify_directions(root, "defaultedgetype", "type", ("directed", "undirected"))
    file = io.BytesIO(ElementTree.tostring(root))
    return _from_networkx(import_optional("networkx").read_gexf(file))


def _unify_directions(root: Any, default_key: str, edge_key: str, values: tuple[str, str]) -> None:
    """NetworkX rejects mixed graphs, so replace each undirected edge of one with two arcs.

    `values` are those of the attribute `edge_key` for a directed and an undirected edge.
    """
    if (graph := root.find("{*}graph")) is None:
        raise ValueError("it has no <graph> element")
    default = values[graph.get(default_key) != "directed"]
    edges = [(p, edge) for p in graph.iterfind(".//{*}edge/..") for edge in p.findall("{*}edge")]
    are_arcs = [edge.attrib.pop(edge_key, default) == values[0] for _, edge in edges]
    graph.set(default_key, "directed" if any(are_arcs) else "undirected")
    for (parent, edge), is_arc in zip(edges, are_arcs, strict=True) if any(are_arcs) else ():
        if not is_arc and edge.get("source") != edge.get("target"):
            parent.append(reverse := deepcopy(edge))
            reverse.attrib.update(source=edge.get("target"), target=edge.get("source"))


def parse_gml(text: str) -> GraphRecords:
    # NetworkX accepts a repeated edge only in a multigraph.
    text = re.sub(r"\bmultigraph\s+[01]\b", "", text, count=1)
    text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    graph = import_optional("networkx").parse_gml(text, label=None)
    has_labels = any("label" in data for data in graph.nodes.values())
    return _from_networkx(graph).relabel_nodes("label" if has_labels else "name")  # igraph's key


def parse_adjacency_list(text: str) -> GraphRecords:
    networkx = import_optional("networkx")
    lines = (line for line in text.split("\n") if line.strip() and not line.startswith("#"))
    graph = networkx.parse_adjlist(lines, comments="\0", create_using=networkx.DiGraph)
    return GraphRecords(dict(graph.nodes(data=True)), list(graph.edges(data=True)))


def parse_json(text: str) -> GraphRecords:
    """Parse the node-link format of NetworkX and D3, or Cytoscape's."""
    content = json.loads(text) if re.match(r"\s*\{", text) else {}
    if "elements" in content:
        nodes, edges = (
            [element["data"] for element in content["elements"].get(key, ())]
            for key in ("nodes", "edges")
        )
    elif "nodes" in content:
        nodes, edges = content["nodes"], content.get("edges", content.get("links", ()))
    else:
        raise ValueError(
            "it is neither a node-link graph nor Cytoscape's. Write features as a long table, with "
            "a row of id and feature for each, or pass a data frame to read_tables"
        )
    return GraphRecords(
        {format_value(node.pop("id", index)): node for index, node in enumerate(nodes)},
        [(edge.pop("source"), edge.pop("target"), edge) for edge in edges],
        content.get("directed"),
    )


def parse_sif(text: str) -> GraphRecords:
    """Parse Cytoscape's lines of a source, a type and any number of targets."""
    records, delimiter = GraphRecords({}, []), "\t" if "\t" in text else None
    for number, line in enumerate(text.split("\n"), 1):
        cells = list(filter(None, map(str.strip, line.split(delimiter))))
        if len(cells) == 2:
            raise ValueError(f"line {number} has a source and a type, but no target")
        records.nodes |= {node: {} for node in cells[:1] + cells[2:]}
        records.edges += [(cells[0], target, {"type": cells[1]}) for target in cells[2:]]
    return records


def has_attribute_dicts(text: str) -> bool:
    """Whether `text` starts as NetworkX's `write_edgelist` writes it: 1 2 {'weight': 3.0}."""
    first_row = re.search(r"(?m)^[^#\n].*", text)
    line = first_row[0] if first_row else ""
    return bool(_match_edge(line) or _EDGE_WITH_SPLIT_IDS.fullmatch(line))


def _match_edge(line: str) -> re.Match[str] | None:
    for pattern in _EDGE_PATTERNS:
        if match := pattern.fullmatch(line):
            return match
    return None


def parse_edge_list(text: str) -> GraphRecords:
    records, attributes_of = GraphRecords({}, []), dict[str, Attributes]()
    for number, line in enumerate(text.split("\n"), 1):
        if not (match := _match_edge(line)):
            if line.strip() and not line.startswith("#"):
                raise ValueError(
                    f"line {number} needs two ids without spaces, and then a dict. For ids with "
                    "spaces, write it with delimiter='\\t'"
                )
            continue
        source, target, literal = match.groups()
        if literal not in attributes_of:
            plain = re.sub(r"\bnp\.\w+\((.*?)\)|\bnp\.(True|False)_", r"\1\2", literal)
            try:
                attributes_of[literal] = ast.literal_eval(re.sub(r": nan\b", ": None", plain))
            except ValueError, SyntaxError:
                raise ValueError(f"line {number}: {literal} is not a dict of literals") from None
        records.edges.append((source, target, attributes_of[literal]))
    return records


def _from_networkx(graph: Any) -> GraphRecords:
    node_default, edge_default = (
        default if isinstance(default := graph.graph.get(key), dict) else {}
        for key in ("node_default", "edge_default")
    )
    return GraphRecords(
        {node: node_default | data for node, data in graph.nodes(data=True)},
        [(a, b, edge_default | data) for a, b, data in graph.edges(data=True)],
        graph.is_directed(),
    )
