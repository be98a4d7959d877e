"""Pajek's .net format. NetworkX's reader ignores or misreads every section after the first."""

import re
import shlex
from itertools import takewhile

from minigcn.tables.graph_files import Attributes, GraphRecords

_DRAWING_NAMES = (
    *("x", "y", "z", "shape", "x_fact", "y_fact", "s_size", "phi", "r", "q", "ic", "bc", "bw"),
    *("lc", "la", "lr", "lphi", "fos", "font", "c", "w", "p", "s", "ap", "lp"),
)
_EDGE_SECTIONS = "*arcs", "*edges", "*arcslist", "*edgeslist", "*matrix"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def parse_pajek(text: str) -> GraphRecords:
    """The ids are the vertices' labels if those are unique, and else their numbers."""
    parser = _Parser(len(text))
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("%"):
            try:
                parser.parse_line(shlex.split(line) if '"' in line else line.split())
            except (ValueError, IndexError) as error:
                raise ValueError(f"line {number}, {line.strip()[:60]!r}: {error}") from None
    if not parser.nodes:
        raise ValueError("it has no *Vertices")
    edges = parser.arcs + parser.edges
    if parser.arcs:
        edges += [(b, a, data) for a, b, data in parser.edges if a != b]
    records = GraphRecords(parser.nodes, edges, bool(parser.arcs), _DRAWING_NAMES)
    return records.relabel_nodes("label")


class _Parser:
    def __init__(self, text_length: int) -> None:
        self.max_node_count = max(100 * text_length, 1_000_000)
        self.nodes: dict[int, Attributes] = {}
        self.arcs: list[tuple[int, int, Attributes]] = []
        self.edges: list[tuple[int, int, Attributes]] = []
        self.section, self.relation = "", dict[str, str]()
        self.first_mode_size = self.matrix_row = 0

    def parse_line(self, cells: list[str]) -> None:
        if cells[0].startswith("*"):
            self._start_section(cells[0].lower(), cells[1:])
        elif self.section == "*vertices":
            coordinates = list(map(float, takewhile(_NUMBER.fullmatch, cells[2:5])))
            rest = cells[2 + len(coordinates) :]
            data = self.nodes[self._parse_vertex(cells[0])]
            data |= zip(["label"], cells[1:], strict=False)
            data |= zip("xyz", coordinates, strict=False)
            data |= _parse_pairs(["shape"] * (len(rest) % 2) + rest)
        elif self.section == "*matrix":
            self.matrix_row += 1
            for column, cell in enumerate(cells, self.first_mode_size + 1):
                if weight := float(cell):
                    self._add_edge(self.matrix_row, column, {"weight": weight})
        elif self.section.endswith("list"):
            for target in cells[1:]:
                self._add_edge(cells[0], target, {})
        elif self.section in _EDGE_SECTIONS:
            weights = [float(cell) for cell in cells[2:3] if _NUMBER.fullmatch(cell)]
            attributes = _parse_pairs(cells[2 + len(weights) :])
            attributes |= zip(["weight"], weights, strict=False)
            self._add_edge(cells[0], cells[1], attributes)
        else:
            raise ValueError("a section such as *Vertices must come first")

    def _start_section(self, name: str, arguments: list[str]) -> None:
        self.section, self.matrix_row = name, 0
        if name == "*vertices" and not self.nodes:
            node_count, self.first_mode_size = int(arguments[0]), int([*arguments, "0"][1])
            if node_count > self.max_node_count:
                raise ValueError("it declares more than it holds")
            self.nodes = {number: {"label": number} for number in range(1, node_count + 1)}
        elif name in _EDGE_SECTIONS:  # as in: *Arcs :2 "likes"
            has_relation = arguments and arguments[0].startswith(":")
            self.relation = {"type": arguments[-1].lstrip(":")} if has_relation else {}
        elif name != "*network":
            raise ValueError("this section is not supported. Save the network alone")

    def _parse_vertex(self, cell: str | int) -> int:
        if (number := int(cell)) not in self.nodes:
            raise ValueError(f"vertex {number} is not among the {len(self.nodes)} of *Vertices")
        return number

    def _add_edge(self, source: str | int, target: str | int, attributes: Attributes) -> None:
        is_arc = self.section.startswith("*arcs") or (
            self.section == "*matrix" and not self.first_mode_size
        )
        edge = self._parse_vertex(source), self._parse_vertex(target), self.relation | attributes
        (self.arcs if is_arc else self.edges).append(edge)


def _parse_pairs(cells: list[str]) -> Attributes:
    return dict(zip(cells[::2], cells[1::2], strict=False))
