import pickle
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.workloads import WORKLOADS, load_citation
from minigcn.datasets import planetoid


@contextmanager
def serve_directory(directory):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", ["cora", "citeseer"])
def test_planetoid_equals_csv_tables_and_is_cached(name, data_directory, tmp_path):
    (tmp_path / f"ind.{name}.graph").write_text("corrupt")
    with serve_directory(data_directory / "planetoid") as url:
        planetoid(name, tmp_path, url)
    data, tables = planetoid(name, tmp_path, url), load_citation(name)
    assert (data.graph.x != tables.x).nnz == 0
    assert_allclose((data.graph.adjacency.csr - tables.graph().adjacency.csr).data, 0)
    assert_array_equal(
        [data.train_mask, data.val_mask, data.test_mask], [tables.train, tables.val, tables.test]
    )
    labelled = np.array([label is not None for label in data.y])
    assert (~labelled).sum() == {"cora": 0, "citeseer": 15}[name]
    assert len(set(zip(data.y[labelled], tables.y[labelled], strict=True))) == tables.classes


def test_file_with_wrong_hash_is_not_unpickled_or_cached(tmp_path, monkeypatch):
    (tmp_path / "ind.cora.allx").write_bytes(pickle.dumps("something else"))
    monkeypatch.setattr(pickle, "loads", pytest.fail)
    with serve_directory(tmp_path) as url:
        with pytest.raises(ValueError, match="wrong SHA-256"):
            planetoid("cora", tmp_path / "cache", url)
        with pytest.raises(OSError, match="Cannot download"):
            planetoid("citeseer", tmp_path / "cache", url)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("name", ["fresh", "medium", "small", "tiny-sparse"])
def test_generated_workload_builds_its_graph(name):
    workload = WORKLOADS[name]()
    assert workload.graph().num_nodes == len(workload.y)
