"""Linked tables: python -m benchmarks.databases [scores] [growth [ROWS ...]]

Each figure is from `minigcn fit` with default options in a new process, from reading the tables to
saving the model. `scores` gives it only keys and times. `growth` uses the shop of examples/, with
10 events (orders and order lines) for each labelled row.
"""

import contextlib
import io
import json
import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import harness
from benchmarks.workloads import DATA_DIRECTORY
from minigcn.cli import main

SHOP_SCRIPT = Path(__file__).parents[1] / "examples" / "make_shop.py"
ROWS_PER_CUSTOMER = 5
FLIGHTS_SCHEMA = '[flights]\nforeign_keys = { origin = "airports", dest = "airports" }\n'
# The database, the metric, and the test score of LightGBM on hand-made aggregates.
TASKS = {
    "top3": ("f1", "auc", 92.4),
    "dnf": ("f1", "auc", 84.0),
    "position": ("f1", "mae", 2.65),
    "delay": ("flights", "auc", 74.5),
}


def measure_fit(directory, *arguments):
    """Return the report of `minigcn fit`, its seconds, and the peak MiB."""
    command = ["fit", *map(str, arguments), "--json", "-o", f"{directory}/model.npz"]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        elapsed = harness.measure_seconds(lambda: main(command))
    return json.loads(output.getvalue()), elapsed, harness.get_memory_mib()


def print_scores(directory):
    harness.print_header("task", "metric", "minigcn", "LightGBM on hand-made aggregates", "fit")
    (directory / "schema.toml").write_text(FLIGHTS_SCHEMA)
    for task, (name, metric, expected) in TASKS.items():
        arguments = ["--database", DATA_DIRECTORY / name / "tables", "--label", "label"]
        arguments += [
            "--rows",
            DATA_DIRECTORY / name / "tasks" / f"{task}.csv.gz",
            "--split",
            "split",
        ]
        arguments += ["--schema", directory / "schema.toml"] * (name == "flights")
        arguments += ["--task", "node-regression"] * (metric == "mae")
        report, elapsed, _ = harness.run_isolated(measure_fit, directory, *arguments)
        score = report["scores"]["test"][metric] * (100 if metric == "auc" else 1)
        cells = metric.upper(), f"{score:.3g}", str(expected), harness.format_duration(elapsed)
        harness.print_row(f"{name} {task}", *cells)


def write_shop(directory, row_count):
    write = runpy.run_path(str(SHOP_SCRIPT))["write_shop"]
    return write(directory, row_count // ROWS_PER_CUSTOMER, ROWS_PER_CUSTOMER, order_rate=0.038)


def print_growth(directory, row_counts):
    titles = "rows", "events", "AUC", "fit", "of that, features", "ratio to the row above"
    harness.print_header(*titles, "peak memory")
    previous = None
    for row_count in row_counts:
        event_count = harness.run_isolated(write_shop, directory, row_count)
        arguments = ["--database", directory / "shop.sqlite", "--rows", directory / "churn.csv"]
        report, elapsed, memory = harness.run_isolated(
            measure_fit, directory, *arguments, "--label", "churned"
        )
        harness.print_row(
            f"{row_count:,}",
            f"{event_count:,}",
            f"{100 * report['scores']['test']['auc']:.1f}",
            *map(harness.format_duration, (elapsed, report["seconds"]["reading"])),
            f"{elapsed / previous:.1f}" if previous else "",
            f"{memory:,.0f} MiB",
        )
        previous = elapsed


if __name__ == "__main__":
    sections = sys.argv[1:] or ["scores", "growth"]
    harness.describe_machine()
    with TemporaryDirectory() as temporary:
        if "scores" in sections:
            print_scores(Path(temporary))
        if "growth" in sections:
            row_counts = [int(word) for word in sections if word.isdigit()]
            print_growth(Path(temporary), row_counts or [10**5, 10**6])
