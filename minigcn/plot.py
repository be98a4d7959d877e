"""Pictures. They need the `plot` extra.

Each function draws on `ax` if it is given one, and otherwise on a new figure. It returns the
figure, which a notebook shows and `save` writes.
"""

import io
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.datasets import KARATE_COMMUNITIES, karate_club
from minigcn.explain.result import Explanation
from minigcn.extras import import_optional
from minigcn.io.atomic import FilePath, open_atomic
from minigcn.kernels import Array
from minigcn.nn import GCNLayer, Linear
from minigcn.optim import Adam
from minigcn.randomness import use_seed
from minigcn.tasks import labels

_Figure = import_optional("matplotlib.figure").Figure

POSITIVE_COLOUR, NEGATIVE_COLOUR, MUTED_COLOUR = "#1b7f5c", "#c2410c", "#bbbbbb"
MAX_CLASSES = 20  # the rest are drawn together
MAX_POINTS = 20_000


class Figure(_Figure):  # type: ignore[misc, valid-type]
    """Shows in a notebook without pyplot, whose global state a library should leave alone."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def create_figure(panels: int = 1, width: float = 5.2, height: float = 4.0) -> Any:
    figure = Figure(figsize=(width * panels, height), dpi=110, layout="constrained")
    figure.subplots(1, panels)
    return figure


def check_format(path: FilePath) -> str:
    kind = Path(path).suffix.lower().lstrip(".")
    if kind not in ("png", "svg", "pdf"):
        raise ValueError(f"Cannot draw to {path}. Give it the ending .png, .svg or .pdf.")
    return kind


def save(figure: Any, path: FilePath) -> None:
    kind = check_format(path)
    with open_atomic(path) as file:
        figure.savefig(file, format=kind)


def training_curves(model: Any, ax: Any = None) -> Any:
    """The losses of each epoch, any validation score, and the epoch that was kept."""
    ax, lines = _get_axes(ax), []
    for name, values in model.history_.items():
        is_loss = name.endswith("loss")
        metric_axes = ax if is_loss else ax.twinx()
        colour = {"loss": "C0", "val_loss": "C1"}.get(name, POSITIVE_COLOUR)
        title = {"loss": "training loss"}.get(
            name, name.replace("val_", "validation ").replace("_", " ")
        )
        lines += metric_axes.plot(
            np.arange(len(values)) + 1, values, color=colour, label=title, linewidth=1.2
        )
        metric_axes.set_ylabel("loss" if is_loss else title)
    lines.append(ax.axvline(model.best_epoch_ + 1, color="grey", linestyle=":", label="kept"))
    metric_axes.legend(handles=lines, loc="center right", fontsize=8)
    ax.set(xlabel="epoch", title="Training")
    return ax.figure


def confusion_matrix(y_true: Any, y_predicted: Any, ax: Any = None) -> Any:
    """How often each true class, in a row, got each prediction. Colour is the row's fraction."""
    y_true, predicted = (
        labels.to_label_array(y, len(y_true)).astype(object) for y in (y_true, y_predicted)
    )
    is_labelled = labels.has_label(y_true)
    names, codes = _encode_classes(np.concatenate([y_true[is_labelled], predicted[is_labelled]]))
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, tuple(codes.reshape(2, -1)), 1)
    fractions, ax = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), _get_axes(ax)
    ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if fractions[row, column] > 0.55 else "black"
        ax.text(column, row, count or "", ha="center", va="center", color=colour, fontsize=8)
    ax.set_xticks(range(len(names)), names, rotation=35, ha="right", fontsize=8)
    ax.set_yticks(range(len(names)), names, fontsize=8)
    ax.set(xlabel="predicted", ylabel="true", title="Confusion matrix")
    return ax.figure


def embeddings(vectors: Any, y: Any = None, ax: Any = None) -> Any:
    """The vectors' directions along their two principal components, coloured by class."""
    vectors, ax = np.asarray(vectors), _get_axes(ax)
    rows = np.random.default_rng(0).permutation(len(vectors))[:MAX_POINTS]
    vectors, count = vectors[rows], len(vectors)
    if vectors.shape[1] > 2:  # or the long vectors of a few hubs would fill the picture
        vectors = ops.unit_rows(ops.as_tensor(vectors)).data
    centred = vectors - vectors.mean(axis=0)
    components = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :2]
    points = np.pad(centred @ components, ((0, 0), (0, 2 - components.shape[1])))
    style = {"s": np.clip(4000 / len(points), 4, 40), "linewidths": 0}
    y = labels.to_label_array(np.full(count, None) if y is None else y, count)[rows]
    is_labelled = labels.has_label(y)
    ax.scatter(*points[~is_labelled].T, color=MUTED_COLOUR if is_labelled.any() else "C0", **style)
    if is_labelled.any():
        names, codes = _encode_classes(y[is_labelled])
        palette = import_optional("matplotlib").colormaps["tab10" if len(names) <= 10 else "tab20"]
        handles = [
            ax.scatter(*points[is_labelled][codes == i].T, color=palette(i), **style)
            for i in range(len(names))
        ]
        ax.legend(
            handles,
            names,
            fontsize=7,
            markerscale=6 / style["s"] ** 0.5,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
    ax.set(xticks=[], yticks=[], title="Embeddings (principal components)")
    return ax.figure


def explanation(why: Explanation, top: int = 12) -> Any:
    """The strongest edges and features. Green supports the prediction, and orange opposes it."""
    figure = create_figure(2 if why.features else 1, height=4.6)
    _draw_neighbourhood(figure.axes[0], why, top)
    if why.features:
        strongest = sorted(
            sorted(why.features, key=lambda item: -abs(item[1]))[:top], key=lambda item: item[1]
        )
        names, scores = zip(*strongest, strict=True)
        bars = figure.axes[1]
        bars.barh(
            range(len(names)),
            scores,
            color=[POSITIVE_COLOUR if score > 0 else NEGATIVE_COLOUR for score in scores],
        )
        tick_labels = [textwrap.fill(_format_label(name, limit=72), 40) for name in names]
        bars.set_yticks(range(len(names)), tick_labels, fontsize=8)
        bars.set(title="Features", xlabel="attribution")
    figure.suptitle(_format_label(why.summary().partition("\n")[0], limit=90))
    return figure


def karate_experiment(epochs: Sequence[int] = (0, 25, 75, 300), seed: int = 0) -> Any:
    """The experiment in the appendix of Kipf and Welling (2017), after each number of `epochs`.

    Three tanh layers of 4, 4 and 2 units learn from one member of each community, and no features.
    """
    graph, y = karate_club().graph, np.array(KARATE_COMMUNITIES)
    labelled = [0, 5, 33, 24]
    with use_seed(seed):
        layers, classifier = [GCNLayer(34, 4), GCNLayer(4, 4), GCNLayer(4, 2)], Linear(2, 4)
    optimizer = Adam([p for layer in (*layers, classifier) for p in layer.parameters()], lr=0.01)
    figure = create_figure(len(epochs), 2.7, 2.9)
    panels = dict(zip(epochs, figure.axes, strict=True))
    for epoch in range(max(epochs) + 1):
        h: Any = None
        for layer in layers:
            h = ops.tanh(layer(h, graph))
        if ax := panels.get(epoch):
            ax.plot(
                *h.data[graph.edge_index].transpose(2, 0, 1),
                color=MUTED_COLOUR,
                linewidth=0.5,
                zorder=1,
            )
            ax.scatter(*h.data.T, c=[f"C{community}" for community in y], s=28, zorder=2)
            ax.scatter(*h.data[labelled].T, s=110, facecolors="none", edgecolors="black", zorder=3)
            ax.set(xticks=[], yticks=[], title=f"epoch {epoch}")
        optimizer.zero_grad()
        ops.cross_entropy(classifier(h), y, mask=labelled).backward()
        optimizer.step()
    return figure


def _draw_neighbourhood(ax: Any, why: Explanation, top: int) -> None:
    """A tree around the node or the pair, grown along the strongest edges that touch it."""
    remaining = sorted(why.edges, key=lambda edge: -abs(edge[2]))
    root, *others = why.pair or [why.node]
    children: dict[Any, list[Any]] = {node: [] for node in others} | {root: [*{*others} - {root}]}
    tree_edges: list[tuple[Any, Any, float]] = []
    while len(tree_edges) < top and (
        edge := next((e for e in remaining if e[0] in children or e[1] in children), None)
    ):
        remaining.remove(edge)
        tree_edges.append(edge)
        for parent, child in (edge[:2], edge[1::-1]):
            if parent in children and child not in children:
                children[parent].append(child)
                children[child] = []

    def count_leaves(node: Any) -> int:
        return sum(map(count_leaves, children[node])) or 1

    def position_subtree(node: Any, depth: int, start_angle: float, span: float) -> None:
        coordinates[node] = depth * np.array(
            [np.cos(start_angle + span / 2), np.sin(start_angle + span / 2)]
        )
        for child in children[node]:
            position_subtree(
                child,
                depth + 1,
                start_angle,
                child_span := span * count_leaves(child) / count_leaves(node),
            )
            start_angle += child_span

    coordinates: dict[Any, Array] = {}
    position_subtree(root, 0, 0, 2 * np.pi)
    for node in others:
        ax.plot(*np.transpose([coordinates[root], coordinates[node]]), color="grey", linestyle=":")
    for source, target, score in tree_edges:
        weight = 0.6 + 4 * abs(score) / max(abs(edge[2]) for edge in tree_edges)
        style = {
            "arrowstyle": "-|>",
            "lw": weight,
            "color": POSITIVE_COLOUR if score > 0 else NEGATIVE_COLOUR,
            "shrinkA": 14,
            "shrinkB": 14,
        }
        ax.annotate("", coordinates[target], coordinates[source], arrowprops=style)
    for node, point in coordinates.items():
        frame = {
            "boxstyle": "round",
            "fc": "#fdeccd" if node in (root, *others) else "white",
            "ec": "grey",
        }
        ax.text(*point, _format_label(node, 16), ha="center", va="center", fontsize=8, bbox=frame)
    points = np.array(list(coordinates.values()))
    (left, bottom), (right, upper) = points.min(axis=0) - 0.4, points.max(axis=0) + 0.3
    ax.set(xlim=(left, right), ylim=(bottom, upper), xticks=[], yticks=[], title="Edges")


def _get_axes(ax: Any) -> Any:
    return ax or create_figure().axes[0]


def _encode_classes(y: Array) -> tuple[list[str], Array]:
    """The names of the most frequent classes, and each label's index among them."""
    classes = labels.find_classes(y)
    if len(classes) <= MAX_CLASSES:
        return list(map(_format_label, classes.tolist())), labels.encode_labels(classes, y)
    common = classes[
        np.sort(np.argsort(-np.bincount(labels.encode_labels(classes, y)))[: MAX_CLASSES - 1])
    ]
    return [*map(_format_label, common.tolist()), "(others)"], labels.encode_labels(
        common, y
    ) % MAX_CLASSES


def _format_label(value: Any, limit: int = 32) -> str:
    """Shorten a user's text and escape it, since matplotlib would read $…$ as mathematics."""
    text = "".join(c if c.isprintable() else " " for c in str(value))
    return (text if len(text) <= limit else text[: limit - 1] + "…").replace("$", r"\$")
