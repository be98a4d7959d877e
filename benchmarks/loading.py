"""Reading tables from CSV, Parquet and data frames: python -m benchmarks.loading"""

import csv
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness
from minigcn import read_tables


def generate_tables(node_count, text_ids=True):
    """Return frames of ten edges for each node, and of the nodes."""
    rng = np.random.default_rng(0)
    ids = rng.permutation(10 * node_count)[:node_count]
    if text_ids:
        ids = np.array([f"user{number}" for number in ids], object)
    nodes = {
        "id": ids,
        "label": rng.choice(["a", "b", "c", ""], node_count),
        "city": rng.choice(["Oslo", "Lima", "Pune"], node_count),
        "age": rng.integers(18, 90, node_count),
        "score": rng.normal(size=node_count).round(4),
    }
    source, target = ids[rng.integers(node_count, size=(2, 10 * node_count))]
    return pd.DataFrame({"source": source, "target": target}), pd.DataFrame(nodes)


def write_tables(directory, suffix, edges, nodes):
    paths = [directory / f"{name}.{suffix}" for name in ("edges", "nodes")]
    for frame, path in zip((edges, nodes), paths, strict=True):
        getattr(frame, f"to_{suffix}")(path, index=False)
    return paths


def write_csv_tables(directory, node_count):
    return write_tables(directory, "csv", *generate_tables(node_count))


def measure_csv(paths):
    """Return the seconds of `read_tables` and of a csv.reader pass, and the former's MiB."""

    def iterate_rows():
        for path in paths:
            with open(path, newline="") as file:
                for _ in csv.reader(file):
                    pass

    read = partial(read_tables, *paths, label="label")
    memory_before = harness.get_memory_mib("VmRSS")
    read()
    memory = harness.get_memory_mib() - memory_before
    return *(
        harness.measure_median_seconds(work, warm_up=0) for work in (read, iterate_rows)
    ), memory


def measure_sources(directory):
    """Yield the name, the seconds, and any reference row's seconds for each kind of source."""

    def measure(*tables, **options):
        return harness.measure_median_seconds(
            partial(read_tables, *tables, label="label", **options)
        )

    rng = np.random.default_rng(0)
    for id_kind in "integer", "text":
        edges, nodes = generate_tables(100_000, text_ids=id_kind == "text")
        name = f"1,000,000 edges with {id_kind} ids"
        csv_seconds = measure(*write_tables(directory, "csv", edges, nodes))
        yield f"{name}, CSV", csv_seconds, csv_seconds
        paths = write_tables(directory, "parquet", edges, nodes)
        yield f"{name}, Parquet", measure(*paths), csv_seconds
        edges["amount"] = rng.lognormal(3, size=len(edges)).round(2)
        paths = write_tables(directory, "csv", edges, nodes)
        yield f"{name}, CSV with amounts as a feature", measure(*paths), csv_seconds
        seconds = measure(*paths, weight="amount", directed=True)
        yield f"{name}, CSV with amounts as weights", seconds, csv_seconds
    numbers = pd.DataFrame(rng.normal(size=(len(nodes), 20))).add_prefix("x")
    yield (
        "DataFrame of 100,000 × 20 numbers",
        measure(None, nodes[["id", "label"]].join(numbers)),
        None,
    )


if __name__ == "__main__":
    harness.describe_machine("pandas", "pyarrow")
    harness.print_header("nodes", "edges", "`read_tables`", "`csv.reader`", "ratio", "MiB")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for node_count in (100_000, 1_000_000):
            paths = harness.run_isolated(write_csv_tables, directory, node_count)
            seconds, csv_seconds, memory = harness.run_isolated(measure_csv, paths)
            harness.print_row(
                *(f"{node_count:,}", f"{10 * node_count:,}"),
                *map(harness.format_duration, (seconds, csv_seconds)),
                *(f"{seconds / csv_seconds:.1f}", f"{memory:.0f}"),
            )
        print()
        harness.print_header("source", "`read_tables`", "ratio to the plain CSV")
        for name, seconds, csv_seconds in measure_sources(directory):
            ratio = f"{seconds / csv_seconds:.1f}" if csv_seconds else ""
            harness.print_row(name, harness.format_duration(seconds), ratio)
