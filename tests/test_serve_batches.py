"""Concurrent requests for new nodes share a computation, and stay independent."""

from functools import partial
from threading import Event

import numpy as np
import pandas as pd
import pytest
from test_serve_responses import (
    SMALL,
    assert_values,
    generate_tables,
    start_service as start_service,
    to_rows,
)

import minigcn
from minigcn.model.fitted import NumpyBackend
from minigcn.serving import scheduling

pytestmark = pytest.mark.filterwarnings("ignore::minigcn.DataWarning")


def run_concurrently(service, requests, monkeypatch, endpoint="predict"):
    """Queue all `requests` before the first runs. Return their futures, and the batch sizes."""
    monkeypatch.setattr(scheduling, "WORKER_COUNT", 1)
    sizes, compute, is_queued = [], service.compute_responses, Event()
    service.compute_responses = lambda queries: sizes.append(len(queries)) or compute(queries)
    scheduler = scheduling.Scheduler(lambda rows: rows)
    scheduler.submit(is_queued.wait)
    futures = [scheduler.submit(partial(service.start_request, endpoint, r)) for r in requests]
    is_queued.set()
    for future in futures:
        future.exception()
    del service.compute_responses
    return futures, sizes


def assert_equal_to_serial(respond, requests, futures, key):
    for request, future in zip(requests, futures, strict=True):
        expected = respond(request)
        assert [row["id"] for row in future.result()] == [row["id"] for row in expected]
        values = [list(row[key].values()) if key != "embedding" else row[key] for row in expected]
        assert_values(future.result(), key, values)


@pytest.mark.parametrize("file_format", ["npz", "columns"])
@pytest.mark.parametrize(
    ("name", "has_times", "directed"),
    [("gcn", False, False), ("gat", True, False), ("sage", False, True)],
)
def test_batched_requests_equal_serial_ones(
    start_service,
    monkeypatch,
    file_format,
    name,
    has_times,
    directed,
):
    stored, template, _ = generate_tables(has_times)
    data = minigcn.read_tables(**stored, label="y", directed=directed)
    model = minigcn.NodeClassifier(model=name, **SMALL).fit(data.graph, data.y)
    service, requests = start_service(model, file_format, **stored), [template]
    for index in range(
        0, 76, 2
    ):  # some share a stored node or a neighbourhood, and all share an id
        ends = ["n77", f"n{index // 3 * 3}"][:: 1 if index % 4 else -1]
        edge = template["edges"][0] | dict(zip(["source", "target"], ends, strict=True))
        request = {"nodes": [template["nodes"][0] | {"age": index / 40}], "edges": [edge]}
        requests.append(request | ({} if index % 5 else {"ids": ["n77", f"n{75 - index}"]}))
    requests.append({"nodes": template["nodes"][2:]})
    futures, sizes = run_concurrently(service, requests, monkeypatch)
    assert sum(sizes) == len(requests) and max(sizes) > 3
    assert_equal_to_serial(service.predict, requests, futures, "probabilities")


def test_new_node_keeps_its_learned_vector_in_a_batch(start_service, monkeypatch):
    edges = pd.DataFrame({"source": np.arange(60), "target": np.arange(1, 61)})
    model = minigcn.NodeEmbedder(model="gcn", **SMALL).fit(minigcn.read_tables(edges).graph)
    service = start_service(model, edges=edges[:50])
    requests = [
        {"nodes": [{"id": node}], "edges": [{"source": node, "target": 10 * index}]}
        for index, node in enumerate([55, 55, 56, "new"])
    ]
    futures, sizes = run_concurrently(service, requests, monkeypatch, "embed")
    assert sizes == [3, 1]
    assert_equal_to_serial(service.embed, requests, futures, "embedding")


def test_invalid_request_fails_alone(start_service, monkeypatch):
    stored, template, _ = generate_tables()
    data = minigcn.read_tables(**stored, label="y")
    model = minigcn.NodeClassifier(model="gcn", **SMALL).fit(data.graph, data.y)
    service, edge = start_service(model, **stored), template["edges"][0]
    reverse = edge | {"source": edge["target"], "target": edge["source"], "weight": 9}
    valid = {"nodes": template["nodes"][:1]}
    requests = [valid, valid | {"edges": [edge, reverse]}, valid]
    futures, sizes = run_concurrently(service, requests, monkeypatch)
    assert sizes[0] == 3 and "n77→n5 has weight" in str(futures[1].exception())
    assert_equal_to_serial(service.predict, requests[::2], futures[::2], "probabilities")


@pytest.mark.parametrize(("name", "directed"), [("lightgcn", False), ("sage", True)])
def test_new_node_ranks_without_a_whole_graph_pass(start_service, monkeypatch, name, directed):
    edges = pd.DataFrame({"source": [*range(80), 81, 40], "target": [*range(1, 81), 7, 81]})
    graph = minigcn.read_tables(edges[:80], directed=directed).graph
    model = minigcn.LinkPredictor(model=name, **SMALL).fit(graph)
    service, data = start_service(model, edges=edges[:80]), minigcn.read_tables(edges, like=model)
    [top_nodes], [expected] = model.recommend(data.graph, 70, ["81"])
    monkeypatch.delattr(NumpyBackend, "compute")
    rows = service.recommend({"nodes": [{"id": 81}], "edges": to_rows(edges[80:]), "k": 70})
    assert rows[0]["target"] == data.ids[top_nodes[0]]
    assert_values(rows, "probability", expected)
