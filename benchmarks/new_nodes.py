"""`minigcn serve` on new nodes, over HTTP: python -m benchmarks.new_nodes [DIRECTORY [CASE ...]]

Each request is another new node, with ten edges to random nodes. The stored graphs are random, with
mean degree ten. A label depends on a node's columns and on its neighbours'. The clients run on the
same machine. DIRECTORY keeps the tables and the fitted models for the next run.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import minigcn
from benchmarks import harness

CLIENT_COUNT, LATENCY_REQUEST_COUNT = 32, 40
MAX_TRAINING_NODE_COUNT = 20_000
# The number of stored nodes, the model's options, its format, and the requests under load.
CASES = {
    "default": (20_000, {}, "npz", 400),
    "ressage": (20_000, {"model": "ressage", "num_layers": 10, "max_epochs": 5}, "npz", 100),
    "gcn": (1_000_000, {"model": "gcn", "max_epochs": 20}, "npz", 3000),
    "gcn-onnx": (1_000_000, {"model": "gcn", "max_epochs": 20}, "onnx", 1000),
}


def generate_tables(node_count):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=node_count).round(4), rng.lognormal(size=node_count).round(4)
    ends = rng.integers(node_count, size=(2, 5 * node_count))
    neighbour_sums = np.bincount(ends.ravel(), a[ends[::-1].ravel()], node_count)
    y = np.log(b) + neighbour_sums / 3 + rng.normal(size=node_count) / 2 > 0
    nodes = pd.DataFrame({"id": np.arange(node_count), "a": a, "b": b, "y": y.astype(int)})
    return pd.DataFrame({"source": ends[0], "target": ends[1]}), nodes


def generate_request(index, node_count):
    rng = np.random.default_rng([1, index])
    edges = [{"source": "new", "target": int(n)} for n in rng.integers(node_count, size=10)]
    return {"nodes": [{"id": "new", "a": rng.normal(), "b": rng.lognormal()}], "edges": edges}


def prepare_case(directory, name):
    """Return the arguments of `serve`, and the whole graph's probabilities for request 0."""
    node_count, options, suffix, _ = CASES[name]
    paths = [directory / f"{table}{node_count}.csv" for table in ("edges", "nodes")]
    model_path, expected_path = directory / f"{name}.{suffix}", directory / f"{name}.json"
    if not expected_path.exists():
        edges, nodes = tables = generate_tables(node_count)
        for table, path in zip(tables, paths, strict=True):
            if not path.exists():
                table.to_csv(path, index=False)
        training_tables = generate_tables(min(node_count, MAX_TRAINING_NODE_COUNT))
        data = minigcn.read_tables(*training_tables, label="y")
        model = minigcn.NodeClassifier(random_state=0, **options)
        model.fit(data.graph, data.y, data.train_mask, data.val_mask)
        if suffix == "npz":
            model.save(model_path)
        else:
            model.to_onnx(model_path, features="columns", degrees=True)
        request = generate_request(0, node_count)
        nodes = pd.concat([nodes, pd.DataFrame(request["nodes"]).assign(id=node_count)])
        edges = pd.concat([edges, pd.DataFrame(request["edges"]).assign(source=node_count)])
        expected = model.predict_proba(minigcn.read_tables(edges, nodes, like=model).graph)[-1]
        expected_path.write_text(json.dumps(expected.tolist()))
    arguments = [model_path, "--edges", paths[0], "--nodes", paths[1]]
    return arguments, json.loads(expected_path.read_text())


async def run_clients(port, bodies, client_count):
    """Return each response's seconds and rows, which are None for a failure."""
    results, remaining = [], iter(bodies)

    async def run_client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in remaining:
            start = time.perf_counter()
            head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
            writer.write(head % len(body) + body)
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(headers.split(b"content-length:")[1].split()[0])
            rows = json.loads(await reader.readexactly(length))
            is_ok = headers.split()[1] == b"200"
            results.append((time.perf_counter() - start, rows if is_ok else None))
        writer.close()

    await asyncio.gather(*(run_client() for _ in range(client_count)))
    return results


def measure_case(directory, name):
    node_count, _, _, request_count = CASES[name]
    arguments, expected = prepare_case(directory, name)
    indices = range(LATENCY_REQUEST_COUNT + request_count)
    bodies = [json.dumps(generate_request(index, node_count)).encode() for index in indices]
    command = [sys.executable, "-m", "minigcn", "serve", *arguments, "--port", "0"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            start_seconds = time.perf_counter() - start
            serial = asyncio.run(run_clients(port, bodies[:LATENCY_REQUEST_COUNT], 1))
            start = time.perf_counter()
            loaded = asyncio.run(run_clients(port, bodies[LATENCY_REQUEST_COUNT:], CLIENT_COUNT))
            rate = request_count / (time.perf_counter() - start)
        finally:
            server.terminate()
    error = np.abs(np.subtract(list(serial[0][1][0]["probabilities"].values()), expected)).max()
    model = minigcn.load(arguments[0])
    network_count = len(model.settings_.get("members", [None]))
    return (
        f"{name}: {network_count} × {model.settings_['model']}, {model.hops_} hops",
        f"{node_count:,}",
        harness.format_duration(start_seconds),
        harness.format_duration(statistics.median(seconds for seconds, _ in serial)),
        f"{rate:,.0f}",
        f"{sum(rows is None for _, rows in loaded)} of {request_count:,}",
        f"{error:.0e}",
    )


if __name__ == "__main__":
    harness.describe_machine("onnxruntime", "starlette", "uvicorn")
    harness.print_header(
        *("model", "stored nodes", "start", "one request"),
        *(f"requests a second from {CLIENT_COUNT} clients", "failed"),
        "difference from the whole graph",
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(sys.argv[1] if sys.argv[1:] else temporary_directory)
        for name in sys.argv[2:] or CASES:
            harness.print_row(*measure_case(directory, name))
