"""The sparse and sorting routines of a portable export, each against NumPy or SciPy."""

import numpy as np
import pytest
from graphs import make_random_case, seeds
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from minigcn import GCN, export_onnx
from minigcn.onnx import matrices, runtime, sorting, tiling
from minigcn.onnx.builder import Builder
from minigcn.onnx.sparse import Csr


def run_portable(build, **arrays):
    """Build a portable graph with `build(g, *inputs)`, and run it on `arrays`."""
    g = Builder(portable=True)
    inputs = [g.input(name, a.dtype, [None] * a.ndim) for name, a in arrays.items()]
    outputs = {f"output_{index}": (y, None) for index, y in enumerate(build(g, *inputs))}
    return runtime.open_session(g.build_model(outputs).SerializeToString()).run(None, arrays)


@given(
    lengths=st.lists(
        st.sampled_from([0, 1, 2, 7, 8, 9, 16, 17, 100, 3000]), min_size=1, max_size=40
    ),
    width=st.sampled_from([1, 5, 64, 130]),
    weighted=st.booleans(),
    seed=seeds,
)
@pytest.mark.parametrize("layout", ["constant", "features", "graph"])
def test_tiled_product_equals_scipy(layout, lengths, width, weighted, seed):
    rng = np.random.default_rng(seed)
    lengths = np.array(lengths)
    lengths[0] += layout == "graph"  # a graph has at least one entry
    indptr = np.r_[0, lengths.cumsum()]
    columns = rng.integers(50, size=indptr[-1])
    values = rng.normal(size=len(columns)).astype("f") if weighted else np.ones(len(columns), "f")
    x = rng.normal(size=(50, width)).astype("f")
    arrays = {"starts": indptr[:-1], "lengths": lengths, "columns": columns, "values": values}
    arrays["rows"] = np.repeat(np.arange(len(lengths)), lengths)

    def build(g, x, *inputs):
        *pattern, values, rows = (
            map(g.constant, arrays.values()) if layout == "constant" else inputs
        )
        entry_rows = rows if layout == "graph" else None
        return [Csr(*pattern, values if weighted else None, entry_rows=entry_rows).matmul(x, width)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "MIN_BLOCK_COST", 10)  # so that a small matrix takes several blocks
        (actual,) = run_portable(build, x=x, **arrays)
    expected = csr_array((values.astype(float), columns, indptr), (len(lengths), 50)) @ x
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("row_lengths", "block_count"),
    [([5] * 1000, 1), ([2] * 100_000 + [40] * 10_000, 2), ([1] * 100_000 + [100_000], 2)],
    ids=["regular", "two degrees", "star"],
)
def test_tile_lengths_need_little_padding(row_lengths, block_count):
    row_lengths = np.array(row_lengths)
    tile_lengths = np.array(tiling.choose_tile_lengths(row_lengths))
    assert len(tile_lengths) == block_count
    lengths = tile_lengths[np.searchsorted(tile_lengths[:-1], row_lengths)]
    assert (np.ceil(row_lengths / lengths) * lengths).sum() < 1.1 * row_lengths.sum()


def test_looped_fixed_graph_stores_its_columns_once(monkeypatch, tmp_path):
    monkeypatch.setattr(matrices, "UNROLLED_ENTRIES", 0)
    graph = make_random_case(500, 20_000).graph
    export_onnx(GCN(3, 2, 2), tmp_path / "m.onnx", (graph.x, graph), fixed_graph=True)
    assert (tmp_path / "m.onnx").stat().st_size < 1.5 * 4 * graph.adjacency.csr.nnz


@pytest.mark.parametrize("max_key", [sorting.MAX_KEY, 100_000, 20_000, 3000, 1500])
def test_sort_pairs_equals_lexsort_with_narrow_keys(max_key, monkeypatch):
    """These key limits need 0, 1, 1 and 3 extra radix passes, and the last one fails."""
    monkeypatch.setattr(sorting, "MAX_KEY", max_key)
    rows, columns = np.random.default_rng(0).integers(400, size=(2, 500))

    def build(g, rows, columns, count):
        return sorting.sort_pairs(rows, columns, count, count)

    inputs = {"rows": rows, "columns": columns, "count": np.array([400])}
    if max_key == 1500:
        with pytest.raises(Exception, match="too large for a portable file"):
            run_portable(build, **inputs)
    else:
        assert_array_equal(run_portable(build, **inputs)[0], np.lexsort([columns, rows]))


@pytest.mark.parametrize("size", [1, 63, 64, 65, 5000])
def test_two_level_cumsum_equals_numpy(size):
    values = np.random.default_rng(0).integers(9, size=size)
    (actual,) = run_portable(lambda g, values: [g.cumsum(values)], values=values)
    assert_array_equal(actual, values.cumsum())


@given(node_count=st.integers(1, 60), edge_count=st.integers(0, 300), seed=seeds)
def test_hash_deduplication_keeps_every_distinct_pair(node_count, edge_count, seed):
    edges = np.random.default_rng(seed).integers(node_count, size=(2, edge_count))
    source, target = np.hstack([edges, edges[::-1]])
    low, high = run_portable(
        lambda g, *inputs: sorting.deduplicate_pairs(*inputs),
        source=source,
        target=target,
        count=np.array([node_count]),
    )
    expected = {(0, 0), *map(tuple, np.sort(edges, axis=0).T)}
    assert set(zip(low, high, strict=True)) == expected


def test_hash_deduplication_removes_most_reverse_edges():
    edges = np.random.default_rng(0).integers(2000, size=(2, 10_000))
    source, target = np.hstack([edges, edges[::-1]])
    inputs = {"source": source, "target": target, "count": np.array([2000])}
    low, _ = run_portable(lambda g, *inputs: sorting.deduplicate_pairs(*inputs), **inputs)
    assert len(low) < 12_000
