"""`minigcn serve` as a process, over HTTP on a free port of 127.0.0.1."""

import http.client
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import minigcn
from minigcn.serving.app import MAX_ACTIVE_REQUEST_COUNT, MAX_REQUEST_BYTES

TIMEOUT = 120  # seconds, which only a failure reaches
ROOT = Path(__file__).parents[1]
NODES = pd.DataFrame({"id": [f"n{i}" for i in range(60)], "age": np.sin(np.arange(60)).round(3)})
EDGES = pd.DataFrame({"source": NODES.id, "target": np.roll(NODES.id, 7)})


class Server:
    def __init__(self, process):
        self.process = process
        self.url = json.loads("".join(process.stdout.readline() for _ in range(3)))["url"]
        self.port = int(self.url.rpartition(":")[2])

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT))

    def send(self, body, path="/predict", method="POST", **headers):
        with self.connect() as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    def get_health(self):
        status, health = self.send(None, "/health", "GET")
        assert status == 200
        return health

    @contextmanager
    def begin_request(self, body):
        """Send all but the last byte. The function that it yields sends that one."""
        with self.connect() as connection:
            content = json.dumps(body).encode()
            connection.request("POST", "/predict", content[:-1], {"Content-Length": len(content)})

            def finish_request():
                connection.send(content[-1:])
                return connection.getresponse().status

            yield finish_request


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def fit_model(seed):
    graph = minigcn.read_tables(EDGES, NODES).graph
    model = minigcn.NodeClassifier(model="gcn", max_epochs=3, random_state=seed)
    return model.fit(graph, NODES.age.to_numpy() > 0)


def make_request(index):
    edges = [{"source": "new", "target": f"n{index % 20}"}]
    return {"nodes": [{"id": "new", "age": index % 20 / 20}], "edges": edges}


def predict_on_whole_graph(model, request, edges=EDGES):
    edges, nodes = (
        pd.concat([table, pd.DataFrame(request[name])])
        for name, table in (("edges", edges), ("nodes", NODES))
    )
    return model.predict_proba(minigcn.read_tables(edges, nodes, like=model).graph)[-1]


def matches(response, expected):
    status, rows = response
    return status == 200 and np.allclose(list(rows[0]["probabilities"].values()), expected, 0, 1e-6)


def list_arguments(directory, port=0):
    files = [directory / name for name in ("model.npz", "edges.csv", "nodes.csv")]
    flags = "--edges", files[1], "--nodes", files[2], "--port", str(port), "--json"
    return [sys.executable, "-m", "minigcn", "serve", files[0], *flags]


@contextmanager
def start_server(directory):
    fit_model(0).save(directory / "model.npz")
    EDGES.to_csv(directory / "edges.csv", index=False)
    NODES.to_csv(directory / "nodes.csv", index=False)
    command = list_arguments(directory)
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("server")) as running_server:
        yield running_server


def test_health_describes_model_on_loopback(server):
    assert server.url == f"http://127.0.0.1:{server.port}"
    expected = {"status": "ok", "estimator": "NodeClassifier", "nodes": 60, "load_count": 1}
    assert server.get_health().items() >= expected.items()
    status, [row] = server.send({"ids": ["n3"]}, "/embed")
    assert (status, row["id"], len(row["embedding"])) == (200, "n3", 64)


def test_concurrent_clients_get_their_own_predictions(server):
    model = fit_model(0)
    expected = [predict_on_whole_graph(model, make_request(index)) for index in range(20)]
    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(server.send, map(make_request, range(400))))
    assert all(matches(response, expected[i % 20]) for i, response in enumerate(responses))


def test_invalid_request_gets_4xx_with_cause(server):
    too_long = {"Content-Length": str(MAX_REQUEST_BYTES + 1)}
    for (status, content), expected_status, message in [
        (server.send("{"), 400, "not valid JSON"),
        (server.send(b"\xff\xff\xff"), 400, "not valid JSON"),
        (server.send("[" * 500_000), 400, "not valid JSON"),
        (server.send({"ids": ["\ud800"]}), 400, "ids[0]: node '\\ud800' is not in the graph"),
        (server.send({"nodes": [{"id": "new", "age": "old"}]}), 400, "nodes[0], column 'age'"),
        (server.send({"ids": ["n1"]}, "/recommend"), 400, "needs a model that predicts links"),
        (server.send({}, "/score"), 404, "POST to one of /predict"),
        (server.send(None, method="GET"), 405, "POST to one of /predict"),
        (server.send("{", **too_long), 413, "at most 1,048,576 bytes"),
        (server.send(iter([b" " * MAX_REQUEST_BYTES, b" "])), 413, "at most 1,048,576 bytes"),
    ]:
        assert (status, message in content["error"]) == (expected_status, True), content


def test_overload_gets_503_and_recovers(server):
    with ExitStack() as stack:
        for _ in range(MAX_ACTIVE_REQUEST_COUNT):
            finish_request = stack.enter_context(server.begin_request(make_request(0)))
        wait_until(lambda: server.get_health()["active_requests"] == MAX_ACTIVE_REQUEST_COUNT)
        status, content = server.send(make_request(0))
        assert status == 503 and "overloaded" in content["error"]
        assert finish_request() == 200
        assert server.send(make_request(0))[0] == 200
    wait_until(lambda: server.get_health()["active_requests"] == 0)  # the others disconnected


def test_busy_port_is_reported(server, tmp_path):
    command = list_arguments(tmp_path, server.port)
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TIMEOUT)
    assert process.returncode == 1 and "Pass another --host or --port" in process.stderr


def test_sighup_reloads_under_load_and_sigterm_finishes_requests(tmp_path):
    request, new_model, new_edges = make_request(3), fit_model(1), EDGES[::2]
    old = predict_on_whole_graph(fit_model(0), request)
    new = predict_on_whole_graph(new_model, request, new_edges)
    assert not np.allclose(old, new, 0, 1e-4)
    is_done = threading.Event()

    def run_client():
        responses = [server.send(request)]
        while not is_done.wait(0.01):
            responses.append(server.send(request))
        return responses

    def reload_files():
        before = server.get_health()
        server.process.send_signal(signal.SIGHUP)
        keys = "load_count", "reload_error"
        wait_until(lambda: any(server.get_health()[key] != before[key] for key in keys))
        return server.get_health()["reload_error"]

    with start_server(tmp_path) as server, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(run_client) for _ in range(4)]
        try:
            (tmp_path / "model.npz").write_bytes(b"PK")
            assert "model.npz" in reload_files()
            new_model.save(tmp_path / "model.npz")
            (tmp_path / "edges.csv").write_text("source,target\nn1,unknown\n")
            assert "edges.csv, line 2" in reload_files()
            assert matches(server.send(request), old)
            new_edges.to_csv(tmp_path / "edges.csv", index=False)
            assert reload_files() is None
            assert matches(server.send(request), new)
        finally:
            is_done.set()
        responses = [response for client in clients for response in client.result()]
        assert all(matches(response, old) or matches(response, new) for response in responses)

        def refuses_connections():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", server.port)) != 0

        with server.begin_request(request) as finish_request:
            wait_until(lambda: server.get_health()["active_requests"] == 1)
            server.process.terminate()
            wait_until(refuses_connections)
            assert finish_request() == 200
        assert server.process.wait(TIMEOUT) == 0
