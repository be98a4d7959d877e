"""Dead code elimination. onnxruntime runs every node of a graph, whichever outputs are fetched."""

from collections.abc import Iterable, Iterator
from typing import Any

CHECK_PREFIX = "minigcn: "  # of the name of a node that validates an input


def prune_graph(graph: Any, output_names: Iterable[str]) -> None:
    """Keep only those outputs of the GraphProto, the input checks, and all that they depend on."""
    live_names = set(output_names)
    _filter_in_place(graph.output, [output.name in live_names for output in graph.output])
    is_live = []
    for node in reversed(graph.node):
        is_live.append(node.name.startswith(CHECK_PREFIX) or not live_names.isdisjoint(node.output))
        if is_live[-1]:
            live_names.update(name for inner in walk_nodes([node]) for name in inner.input)
    _filter_in_place(graph.node, is_live[::-1])
    live_names.update(declared.name for declared in graph.input)  # for their defaults
    _filter_in_place(graph.initializer, [tensor.name in live_names for tensor in graph.initializer])


def walk_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    """Yield each node, and recursively those in the body of an If or a Loop."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from walk_nodes(attribute.g.node)


def _filter_in_place(repeated_field: Any, mask: list[bool]) -> None:
    for index in reversed(range(len(mask))):
        if not mask[index]:
            del repeated_field[index]
