"""An explanation, and its form as text."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from minigcn.io.text import sanitize_line


class ColumnAttribution(NamedTuple):
    """One of the user's columns, with the node's own value in it, and its score in two parts."""

    name: str
    value: Any
    own: float
    neighbours: float | None  # None for a pair


@dataclass(frozen=True)
class Explanation:
    """Edges and features, from the strongest support of the prediction to the strongest against.

    A score is how far the prediction would fall without it, in log-odds or in the units of the
    target. Nodes are named by their ids, if the graph has any. `value` is the probability of
    `prediction`, or for a regressor the prediction again. `columns` has details of the features at
    both ends. For a whole graph, `node` is None, and `nodes` ranks its nodes. For an edge,
    `node` is None, and `pair` is its source and target.
    """

    node: Any
    prediction: Any
    value: float
    edges: list[tuple[Any, Any, float]]
    features: list[tuple[str, float]]
    columns: list[ColumnAttribution] = field(default_factory=list)
    nodes: list[tuple[Any, float]] = field(default_factory=list)
    pair: tuple[Any, Any] | None = None

    def summary(self, top: int = 10) -> str:
        """The `top` largest scores, and up to three of the most negative."""
        is_number = isinstance(self.prediction, float) and self.prediction == self.value
        prediction = f"{self.value:.6g}"
        if not is_number:
            prediction = f"{self.prediction} (probability {self.value:.3f})"
        unit = "the prediction" if is_number else "its log-odds"
        subject = "The graph" if self.node is None else f"Node {self.node}"
        subject = "Edge {} -> {}".format(*self.pair) if self.pair else subject
        lines = [f"{subject}: {prediction}", f"A score is how far {unit} would fall without it."]
        details = {
            name: f" = {value}"
            + (
                f"   (own {own:+.3g}, neighbours {others:+.3g})"
                if others is not None and (others or self.edges)
                else ""
            )
            for name, value, own, others in self.columns
        }
        edges = [(f"{source} -> {target}", score) for source, target, score in self.edges]
        features = [(name + details.get(name, ""), score) for name, score in self.features]
        for title, items in (("Nodes", self.nodes), ("Edges", edges), ("Features", features)):
            negative = [item for item in items[top:][-3:] if item[1] < 0]
            lines += ["", title] if items else []
            lines += [f"  {score:+9.3g}  {name}" for name, score in items[:top] + negative]
        return "\n".join(map(sanitize_line, lines))

    __str__ = summary
