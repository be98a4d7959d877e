"""Synthetic rows and their predictions, for testing a port of the runtime to another language."""

from random import Random
from typing import Any

from minigcn.columns.rows import Rows
from minigcn.columns.schema import TARGET_PREFIX
from minigcn.runtime.rows import get_codec, predict_rows


def generate_sample(model: Any, node_count: int = 6) -> dict[str, Rows]:
    """Return the tables that `model` takes, and the result of `predict_rows` as "expected"."""
    codec, rng = get_codec(model), Random(0)
    metadata, node_ids = codec.metadata, list(map(str, codec.metadata["node_ids"]))

    def sample_ids(prefix: str) -> list[str]:
        ids = [node.removeprefix(prefix) for node in node_ids if node.startswith(prefix)]
        return ids[:node_count] or [f"n{index}" for index in range(node_count)]

    def sample_row(table: str, prefix: str = "") -> dict[str, Any]:
        specs = [spec for spec in codec.schema.inputs if spec.table == table]
        if table == "node" and codec.is_two_sided:
            features = codec.schema.get_features("node")
            specs = [s for s in features if s.name.startswith(TARGET_PREFIX) == bool(prefix)]
        row = {spec.name.removeprefix(prefix): spec.encoder.sample_cell(rng) for spec in specs}
        if time := codec.time_columns.get("target" if prefix else table):
            day = 28 if table == "graph" else rng.randrange(20, 29)  # no node is after its graph
            row[time.name] = f"2020-01-{day}" if time.date_format else day
            row |= {time.clock_name: "12:00:00"} if time.clock_name else {}
        return row

    sources, targets = map(sample_ids, ["source:", "target:"] if codec.is_two_sided else ["", ""])
    edges = [{"source": a, "target": b} for a, b in zip(sources, targets[1:], strict=False)]
    weight = {"weight": metadata["weight_unit"]} if metadata["weighted"] else {}
    graph = {"graph": "g0"} if "batch" in codec.input_names else {}
    tables: dict[str, Any] = {
        "nodes": [{"id": node} | graph | sample_row("node") for node in sources],
        "edges": [edge | weight | sample_row("edge") for edge in edges],
    }
    if codec.is_two_sided:
        tables["target_nodes"] = [{"id": n} | sample_row("node", TARGET_PREFIX) for n in targets]
    if graph:
        tables["graphs"] = [graph | sample_row("graph")]
    if "pairs" in codec.input_names:
        tables["pairs"] = [{"source": sources[0], "target": node} for node in targets[2:]]
    return tables | {"expected": predict_rows(model, **tables)}
