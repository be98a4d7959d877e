"""Jobs with times, by interface: python -m benchmarks.time_speed [section ...] [ROWS ...]

The sections are edges, nodes and links. The method is in docs/benchmarks.md.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np

import minigcn
from benchmarks import harness
from benchmarks.workloads import DATA_DIRECTORY
from minigcn.cli import main as run_minigcn
from minigcn.graph.pairs import filter_edges

START, SPAN_SECONDS = np.datetime64("2024-01-01", "s"), 30_000_000
CALL_COUNT = 50  # each with another pair
TIME_COUNT = 200  # distinct times in the pairs of a link model


def generate_payments(count):
    """Fraud depends on the amount, on the shop, and on whether the card has been stolen."""
    rng, card_count, shop_count = np.random.default_rng(0), count // 20, count // 100
    card = rng.integers(card_count, size=count)
    shop = (shop_count * rng.random(count) ** 3).astype(np.int64)  # a few are very popular
    seconds, size = np.sort(rng.integers(SPAN_SECONDS, size=count)), rng.normal(size=count)
    is_stolen = seconds > rng.uniform(0, 20 * SPAN_SECONDS, card_count)[card]
    logits = -5 + 0.7 * size + rng.normal(size=shop_count)[shop] + 4 * is_stolen
    return {
        "source": np.strings.add("card", card.astype("T")),
        "target": np.strings.add("shop", shop.astype("T")),
        "time": START + seconds,
        "amount": np.exp(3 + size).round(2),
        "channel": rng.choice(["web", "app", "store"], count),
        "fraud": (rng.logistic(size=count) < logits).astype(int),
    }


def write_table(path, columns, rows=slice(None)):
    cells = (column[rows].astype("T").tolist() for column in columns.values())
    lines = map(",".join, zip(*cells, strict=True))
    path.write_text("\n".join([",".join(columns), *lines, ""]))


def write_payments(directory, count):
    """Write `count` rows of history, a tenth as many later rows, and the first of those."""
    payments = generate_payments(count + count // 10)
    write_table(directory / "history.csv", payments, slice(count))
    del payments["fraud"]
    write_table(directory / "new.csv", payments, slice(count, None))
    write_table(directory / "one.csv", payments, slice(count, count + 1))


def write_orders(directory, count):
    """Each order is joined to the two before it of the same card, whose amounts tell its label."""
    rng = np.random.default_rng(0)
    card, amount = rng.integers(count // 10, size=count), rng.normal(size=count).round(3)
    by_card = np.argsort(card, stable=True)
    edges = np.hstack([[by_card[:-gap], by_card[gap:]] for gap in (1, 2)])
    source, target = edges[:, np.equal(*card[edges])]
    logits = amount + np.bincount(target, amount[source], count)
    orders = {
        "id": np.arange(count),
        "time": START + np.sort(rng.integers(SPAN_SECONDS, size=count)),
        "amount": amount,
        "returned": (rng.logistic(size=count) < logits).astype(int),
    }
    write_table(directory / "orders.csv", orders)
    write_table(directory / "same_card.csv", {"source": source, "target": target})


def measure_command(directory, command):
    with contextlib.chdir(directory), contextlib.redirect_stdout(io.StringIO()):
        statuses = []
        elapsed = harness.measure_seconds(lambda: statuses.append(run_minigcn(command.split())))
    assert statuses == [0], command
    return elapsed, harness.get_memory_mib()


def measure_pair_calls(directory, model_name):
    """Return the seconds of the first call on a history, and the median of the later calls."""
    model = minigcn.load(directory / model_name)
    history, new = (
        minigcn.read_tables(directory / name, like=model).graph
        for name in ("history.csv", "new.csv")
    )
    first, *later = (
        harness.measure_seconds(lambda pair=pair: model.predict_proba(history, pair))
        for pair in [filter_edges(new, [row]) for row in range(CALL_COUNT)]
    )
    return first, np.median(later)


def iterate_commands(directory, commands):
    """Yield each title and its result. A command with no title only prepares a file."""
    for title, command in commands:
        elapsed, memory = harness.run_isolated(measure_command, directory, command)
        if title:
            yield title, f"{harness.format_duration(elapsed)}, {memory:,.0f} MiB"


def iterate_edge_jobs(directory, count):
    write_payments(directory, count)
    predict = "predict {} --edges history.csv --pairs {} -o out.csv".format
    commands = [
        ("`fit`, with two baselines", "fit --edges history.csv --label fraud -o m.npz"),
        ("`predict --pairs`, a tenth as many", predict("m.npz", "new.csv")),
        (None, "export m.npz -o m.onnx"),
        ("the same from ONNX", predict("m.onnx", "new.csv")),
        ("`predict --pairs`, one pair", predict("m.npz", "one.csv")),
    ]
    yield from iterate_commands(directory, commands)
    for name in "m.npz", "m.onnx":
        seconds = harness.run_isolated(measure_pair_calls, directory, name)
        title = f"`predict_proba` of one pair from `{name}`: first call, later calls"
        yield title, ", ".join(map(harness.format_duration, seconds))


def iterate_node_jobs(directory, count):
    write_orders(directory, count)
    tables = "--edges same_card.csv --nodes orders.csv"
    commands = [
        ("`fit --model sage`", f"fit {tables} --label returned --model sage -o m.npz"),
        ("`predict`", f"predict m.npz {tables} -o out.csv"),
        (None, "export m.npz -o m.onnx"),
        ("the same from ONNX", f"predict m.onnx {tables} -o out.csv"),
    ]
    yield from iterate_commands(directory, commands)


def iterate_link_jobs(directory, name):
    """The pairs are a sample of the edges, each to be predicted at its own time."""
    import pandas as pd

    path = {"grocery": "grocery/tables/purchases.csv.gz", "messages": "messages/edges.csv"}[name]
    edges = pd.read_csv(DATA_DIRECTORY / path)
    edges = edges[[*edges.columns[:2], "time"]].set_axis(["source", "target", "time"], axis=1)
    edges.to_csv(directory / "edges.csv", index=False)
    pairs = edges.drop_duplicates("time").sample(TIME_COUNT, random_state=0)
    pairs.to_csv(directory / "dated.csv", index=False)
    pairs.drop(columns="time").to_csv(directory / "undated.csv", index=False)
    flags = "--task link-prediction" + " --two-sided" * (name == "grocery")
    predict = "predict {} --edges edges.csv --pairs {} -o out.csv".format
    commands = [
        ("`fit`", f"fit --edges edges.csv {flags} -o m.npz"),
        (f"`predict --pairs`, {TIME_COUNT} with no time", predict("m.npz", "undated.csv")),
        (None, "export m.npz -o m.onnx"),
        ("the same from ONNX", predict("m.onnx", "undated.csv")),
        (f"`predict --pairs`, {TIME_COUNT} distinct times", predict("m.npz", "dated.csv")),
    ]
    yield from iterate_commands(directory, commands)


def print_table(title, iterate_jobs, inputs):
    """A row for each job, and a column for each of `inputs`."""
    columns = []
    for item in inputs:
        with tempfile.TemporaryDirectory() as directory:
            columns.append(dict(iterate_jobs(Path(directory), item)))
    harness.print_header(
        title, *(item if isinstance(item, str) else f"{item:,}" for item in inputs)
    )
    for job in columns[0]:
        harness.print_row(job, *(column[job] for column in columns))
    print()


if __name__ == "__main__":
    sections = [word for word in sys.argv[1:] if not word.isdigit()] or ["edges", "nodes", "links"]
    counts = [int(word) for word in sys.argv[1:] if word.isdigit()]
    harness.describe_machine()
    if "edges" in sections:
        print_table("labelled edges", iterate_edge_jobs, counts or [100_000, 1_000_000])
    if "nodes" in sections:
        print_table("dated nodes", iterate_node_jobs, counts or [10_000, 100_000])
    if "links" in sections:
        print_table("links with times", iterate_link_jobs, ["messages", "grocery"])
