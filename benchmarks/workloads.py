"""The benchmark graphs: public datasets read from a directory, and synthetic ones."""

import csv
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, issparse, save_npz

DATA_DIRECTORY = Path(os.environ.get("MINIGCN_DATA", Path(__file__).parents[2] / "shared" / "data"))

EDGE_FEATURES, EDGE_TYPES = 4, 8


@dataclass
class Workload:
    name: str
    x: object
    edges: np.ndarray  # each undirected edge once
    y: np.ndarray
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    hidden_dim: int = 16
    layers: int = 2
    epochs: int = 200
    batch: np.ndarray | None = None  # each node's graph, if the labels are those of graphs
    edge_attributes: dict = field(default_factory=dict)  # edge_attr or edge_type

    @property
    def classes(self):
        return int(self.y.max()) + 1

    @property
    def dense_x(self):
        return self.x.toarray() if issparse(self.x) else self.x

    @property
    def pairs(self):
        """The query pairs for link prediction."""
        return self.edges[:, : self.edges.shape[1] // 10]

    def graph(self):
        from minigcn import Graph  # lazily, so that a baseline's process does not import it

        return Graph(x=self.x, edge_index=self.edges, **self.edge_attributes)

    def with_edge_attributes(self, model):
        """Return a copy with random edge features or edge types, if `model` uses them."""
        rng, count = np.random.default_rng(0), self.edges.shape[1]
        if model == "gine":
            return replace(
                self,
                edge_attributes={"edge_attr": rng.standard_normal((count, EDGE_FEATURES), "f")},
            )
        if model == "rgcn":
            return replace(
                self, edge_attributes={"edge_type": rng.integers(EDGE_TYPES, size=count)}
            )
        return self

    def get_symmetric_edges(self):
        """Return both directions of each edge for PyG, shuffled so that order favours no method."""
        edges = self.edges[:, self.edges[0] != self.edges[1]]
        return np.random.default_rng(0).permutation(np.hstack([edges, edges[::-1]]), axis=1)


def load_citation(name):
    """Read Cora or Citeseer without minigcn's reader."""

    def read_rows(table):
        with open(DATA_DIRECTORY / name / f"{table}.csv", newline="") as file:
            return list(csv.reader(file))[1:]

    ids, labels, split = map(np.array, zip(*read_rows("nodes"), strict=True))
    index = {node: i for i, node in enumerate(ids)}
    edges = np.array([[index[a], index[b]] for a, b in read_rows("edges")]).T
    nodes, words = np.array([[index[a], int(word[1:])] for a, word in read_rows("features")]).T
    x = csr_array((np.ones(len(nodes), np.float32), (nodes, words)), (len(ids), words.max() + 1))
    y = np.searchsorted(np.unique(labels[labels != ""]), labels)
    return Workload(name, x, edges, y, *(split == part for part in ("train", "val", "test")))


def sample_power_law_edges(y, count, rng, homophily=0.7):
    """Sample `count` distinct power-law edges, a fraction `homophily` of them within a class."""
    node_count = len(y)
    order = np.argsort(y, kind="stable")
    cumulative = np.cumsum((rng.permutation(node_count) + 10.0) ** -0.65)
    bounds = np.r_[0, cumulative][np.searchsorted(y[order], np.arange(y.max() + 2))]
    keys = np.empty(0, np.int64)
    while len(keys) < count:
        sample_count = int(1.1 * (count - len(keys))) + 10
        source = order[np.searchsorted(cumulative, rng.uniform(0, cumulative[-1], sample_count))]
        same_class = rng.random(sample_count) < homophily
        low, high = (
            bounds[y[source]] * same_class,
            np.where(same_class, bounds[y[source] + 1], cumulative[-1]),
        )
        target = order[np.searchsorted(cumulative, rng.uniform(low, high))]
        new_keys = np.minimum(source, target) * node_count + np.maximum(source, target)
        keys = np.sort(np.concatenate([keys, new_keys[source != target]]))
        keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.array(np.divmod(rng.permutation(keys)[:count], node_count))


def generate_workload(
    name, node_count, edge_count, feature_count, class_count, *, words_per_row=None,
    train=0.6, val=0.2, signal=0.25, homophily=0.7, class_fractions=None, seed=0, **model,
):  # fmt: skip
    """Features are dense, or sparse with `words` in a row. `signal` is their class signal."""
    rng = np.random.default_rng(seed)
    y = rng.choice(class_count, node_count, p=class_fractions)
    if words_per_row:
        columns = rng.integers(feature_count, size=(node_count, words_per_row))
        class_columns = (columns - columns % class_count + y[:, None]) % feature_count
        columns = np.where(rng.random(columns.shape) < signal, class_columns, columns)
        parts = (
            np.ones(columns.size, np.float32),
            columns.ravel(),
            np.arange(node_count + 1) * words_per_row,
        )
        x = csr_array(parts, (node_count, feature_count))
        x.sum_duplicates()
    else:
        x = rng.standard_normal((node_count, feature_count), np.float32)
        centres = signal * rng.standard_normal((class_count, feature_count), np.float32)
        for start in range(0, node_count, 100_000):
            x[start : start + 100_000] += centres[y[start : start + 100_000]]
    split = np.digitize(rng.permutation(node_count) / node_count, [train, train + val])
    edge_index = sample_power_law_edges(y, edge_count, rng, homophily)
    return Workload(name, x, edge_index, y, split == 0, split == 1, split == 2, **model)


def generate_graph_batch():
    """1,000 graphs of 10 to 50 nodes, and their union."""
    members = [generate_workload("", 10 + i % 41, 12 + i % 41, 8, 2, seed=i) for i in range(1000)]
    sizes, indices = np.array([len(member.y) for member in members]), np.arange(1000)
    edges = [m.edges + start for m, start in zip(members, np.cumsum(sizes) - sizes, strict=True)]
    return members, Workload(
        "many", np.vstack([member.x for member in members]), np.hstack(edges), indices % 2,
        indices < 850, indices >= 850, indices < 0, batch=np.repeat(indices, sizes),
    )  # fmt: skip


WORKLOADS = {
    "many": lambda: generate_graph_batch()[1],
    "fresh": lambda: generate_workload(
        "fresh", 30_000, 240_000, 100, 10, train=0.3, hidden_dim=64, epochs=20, seed=11
    ),
    "small": lambda: generate_workload("small", 5_000, 20_000, 50, 5, train=0.5, seed=3),
    "dense-4k": lambda: generate_workload("dense-4k", 4_000, 24_000, 64, 6, seed=21),
    "dense-40k": lambda: generate_workload("dense-40k", 40_000, 240_000, 64, 6, seed=22),
    "table-200k": lambda: generate_workload(
        "table-200k", 200_000, 1_000_000, 25, 2, train=0.5, seed=23
    ),
    "fraud": lambda: load_fraud(),
    "tiny": lambda: generate_workload("tiny", 30, 60, 16, 4),
    "tiny-sparse": lambda: generate_workload("tiny-sparse", 30, 60, 1433, 7, words_per_row=18),
    "cora": lambda: load_citation("cora"),
    "citeseer": lambda: load_citation("citeseer"),
    "medium": lambda: generate_workload(
        "medium", 22_000, 170_000, 4_700, 4, words_per_row=14, hidden_dim=64, epochs=50
    ),
    "large": lambda: generate_workload(
        "large",
        170_000,
        1_170_000,
        128,
        40,
        train=0.54,
        val=0.18,
        hidden_dim=256,
        layers=3,
        epochs=10,
    ),
    "million": lambda: generate_workload(
        "million", 1_000_000, 5_000_000, 64, 10, hidden_dim=64, seed=24
    ),
}
TRAINING_WORKLOADS = ["cora", "citeseer", "medium", "large"]


def load_minesweeper(split=0):
    file = np.load(DATA_DIRECTORY / "minesweeper" / "minesweeper.npz")
    masks = (file[f"{part}_masks"][split] for part in ("train", "val", "test"))
    return Workload(
        "minesweeper", file["node_features"], file["edges"].T, file["node_labels"], *masks
    )


def load_fraud():
    from minigcn import read_tables

    data = read_tables(
        DATA_DIRECTORY / "fraud" / "edges.csv",
        DATA_DIRECTORY / "fraud" / "nodes.csv",
        label="label",
    )
    masks = data.train_mask, data.val_mask, data.test_mask
    return Workload(
        "fraud", data.graph.x.copy(), data.graph.edge_index.copy(), data.y.astype(int), *masks
    )


def load_mutag():
    """188 molecules and their labels."""
    from minigcn import read_tables

    tables = (DATA_DIRECTORY / "mutag" / f"{name}.csv" for name in ("edges", "nodes", "graphs"))
    edges, nodes, graphs = tables
    data = read_tables(edges, nodes, graphs=graphs, label="label")
    return data.graphs, data.y.astype(str)


def write_tables(workload, directory):
    """Write the workload as CSV files and a matrix. Return the flags that name them."""
    ids = np.array([f"u{index}" for index in range(workload.x.shape[0])], object)
    nodes = (
        ("id", [ids]) if workload.batch is None else ("id,graph", [ids, workload.batch.astype(str)])
    )
    for name, header, columns in (
        ("edges", "source,target", ids[workload.edges]),
        ("pairs", "source,target", ids[workload.pairs]),
        ("nodes", *nodes),
    ):
        with open(directory / f"{name}.csv", "w") as file:
            file.write(header + "\n")
            file.writelines(",".join(row) + "\n" for row in zip(*columns, strict=True))
    matrix = directory / ("x.npz" if issparse(workload.x) else "x.npy")
    (save_npz if issparse(workload.x) else np.save)(matrix, workload.x)
    return [
        "--edges",
        directory / "edges.csv",
        "--nodes",
        directory / "nodes.csv",
        "--features",
        matrix,
    ]
