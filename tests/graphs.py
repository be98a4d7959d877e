"""Random graphs for the property tests."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from scipy.sparse import csr_array

from minigcn import Graph, ops
from minigcn.planning import has_many_edges, load_rows, plan_blocks

seeds = st.integers(0, 2**32 - 1)


@dataclass
class Case:
    x: np.ndarray
    edges: np.ndarray
    weights: np.ndarray | None
    directed: bool
    sparse: bool
    attr: np.ndarray | None = None
    types: np.ndarray | None = None

    @property
    def num_nodes(self):
        return len(self.x)

    @property
    def graph(self):
        x = csr_array(self.x) if self.sparse else self.x
        return Graph(x, self.edges, self.weights, directed=self.directed, **self.edge_attributes)

    @property
    def edge_attributes(self):
        return {"edge_attr": self.attr, "edge_type": self.types}

    @property
    def edge_sizes(self):
        return {
            "edge_features": 2 * (self.attr is not None),
            "edge_types": 3 * (self.types is not None),
        }

    def permute_nodes(self, order):
        """Make node order[i] of this case node i, and reverse the order of the edges."""
        weights = None if self.weights is None else self.weights[::-1]
        return Case(
            self.x[order],
            np.argsort(order)[self.edges][:, ::-1],
            weights,
            self.directed,
            self.sparse,
            *(None if part is None else part[::-1] for part in (self.attr, self.types)),
        )

    def make_similar(self, count, seed):
        """Return another random case with the same input signature."""
        return make_random_case(
            count,
            3 * count,
            self.x.shape[1],
            self.directed,
            self.weights is not None,
            self.sparse,
            seed,
            self.attr is not None,
        )


def make_random_case(
    node_count,
    edge_count,
    width=3,
    directed=False,
    weighted=False,
    sparse=False,
    seed=0,
    has_attributes=False,
):
    """With a hub, duplicate edges, self loops, isolated nodes and, if weighted, zero weights."""
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(node_count)[
        (node_count * rng.random((2, edge_count)) ** [[3], [1]]).astype(int)
    ]
    weights = rng.choice([0, 0.25, 1, 3.5], edge_count) if weighted else None
    if weighted and not directed:
        pairs = np.sort(pairs, axis=0)
    if lists_both_ways := not directed and rng.random() < 0.5:
        pairs = np.hstack([pairs, pairs[::-1]])
        weights = None if weights is None else np.tile(weights, 2)
    x = rng.normal(size=(node_count, width)) * (
        rng.random((node_count, width)) < (0.5 if sparse else 1)
    )
    if sparse and rng.random() < 0.5:
        x = x != 0
    attributes = rng.normal(size=(pairs.shape[1], 2)), rng.permutation(pairs.shape[1]) % 3
    if lists_both_ways:
        attributes[0][edge_count:] = attributes[0][:edge_count]
    return Case(
        x.astype(np.float32), pairs, weights, directed, sparse, *attributes * has_attributes
    )


@st.composite
def cases(draw, sizes=st.integers(1, 9)):  # noqa: B008
    node_count = draw(sizes)
    edge_count = int(node_count * draw(st.sampled_from([0, 0.5, 1.5, 4])))
    options = [draw(st.booleans()) for _ in range(3)]
    return make_random_case(
        node_count, edge_count, draw(st.integers(1, 4)), *options, draw(seeds), draw(st.booleans())
    )


def randomize_weights(model, seed=0):
    """Randomize all parameters, since a bias of 0 or a gain of 1 can hide a bug."""
    rng = np.random.default_rng(seed)
    state = {name: rng.normal(0, 0.6, array.shape) for name, array in model.state_dict().items()}
    model.load_state_dict({k: np.abs(v) + 0.5 if "variance" in k else v for k, v in state.items()})
    return model


def run_in_blocks(forward, x, graph):
    """`forward(x, graph)`, by a `BlockPlan` if it has one. Call it under `no_grad`."""
    if block_plan := plan_blocks(forward, x, graph.num_edge_features, has_many_edges(graph)):
        return block_plan(x, graph)
    return ops.densify(forward(load_rows(x, slice(None)), graph)).data
