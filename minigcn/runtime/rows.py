"""Predicting from rows, which are dicts by column name. export/rows.mjs is the JavaScript port."""

import csv
import re
from collections.abc import Mapping, Set
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from minigcn.columns.column import format_value
from minigcn.columns.molecules import Featurizer, read_smiles
from minigcn.columns.parsing import find_ids
from minigcn.columns.placeholders import mask_placeholders
from minigcn.columns.rows import ENDPOINTS, RowReader, Rows, RowTable, Tables, build_index
from minigcn.columns.schema import TableSchema, qualify_ids
from minigcn.columns.time_column import TimeColumn
from minigcn.columns.time_filter import to_seconds
from minigcn.errors import InputError, Option
from minigcn.runtime.session import NO_KNOWN_LABELS_MESSAGE, cache_by_session, get_metadata, predict

TABLE_NAMES = "nodes", "edges", "graphs", "pairs", "target_nodes"


class RowCodec(RowReader):
    """Converts rows to the inputs of one file, and its outputs to rows."""

    def __init__(self, model: Any) -> None:
        self.metadata = metadata = get_metadata(model)
        if metadata.get("link_history"):
            raise InputError(
                t"This model also takes pair_features, which rows do not give. Open it with "
                t"minigcn.load, which computes them, or fit it with {Option('time', False)}."
            )
        if "columns" not in metadata or metadata["fixed_graph"]:
            option = Option("features", "columns")
            raise InputError(t"Rows need a model exported with {option} and no built-in graph.")
        self.input_names = {argument.name for argument in model.get_inputs()}
        entries = metadata.get("time_columns", {}).items()
        time_columns = {table: TimeColumn.from_json(entry) for table, entry in entries}
        super().__init__(TableSchema.from_metadata(metadata), time_columns)
        self._vector_index_of = {str(node): i for i, node in enumerate(metadata["node_ids"])}

    def encode(self, tables: Tables, decimal: str | None) -> tuple[dict[str, Any], Rows]:
        """Return the file's inputs, and the ids of each row of its outputs."""
        has_batch, has_pairs = "batch" in self.input_names, "pairs" in self.input_names
        is_used = {"graphs": has_batch, "pairs": has_pairs, "target_nodes": self.is_two_sided}
        if unused := [name for name in tables if not is_used.get(name, True)]:
            raise ValueError(f"The model does not use {unused[0]}.")
        if self.schema.get_name("smiles") and list(tables) == ["graphs"]:
            return self._encode_molecules(tables, decimal)
        if "edges" not in tables:
            raise ValueError("The model needs edges, even if they are an empty list.")
        edges, pairs = tables["edges"], tables.get("pairs") or RowTable("pairs", [])
        edge_ids = [self.get_ids(edges, role) for role in ENDPOINTS]
        pair_ids = [self.get_ids(pairs, role) for role in ENDPOINTS]
        node_ids, keys = self.read_nodes(tables, edge_ids, pair_ids)
        inputs: dict[str, Any] = {}
        if has_batch:
            batch = self.get_ids(tables["nodes"], "graph_column", "graph")
            graph_ids = list(dict.fromkeys(batch))
            if "graphs" in tables:
                graph_ids = self.get_ids(tables["graphs"], "graph_column", "graph", "id")
            index_of, keys = build_index(graph_ids, "graph"), [{"id": key} for key in graph_ids]
            inputs["batch"] = np.array(tables["nodes"].look_up(index_of, batch, "graph"))
            if len(set(node_ids)) < len(node_ids):  # ids are unique only within a graph
                edge_batch = self.get_ids(edges, "graph_column", "graph", "id")
                node_ids = qualify_ids(batch, node_ids)
                edge_ids = [qualify_ids(edge_batch, ids) for ids in edge_ids]
        times = self.read_times(tables, len(node_ids), inputs.get("batch"))
        inputs |= self.schema.parse(lambda spec: self.get_column(spec, tables), decimal, times)
        for table, values in times.items():
            if (name := f"minigcn.{table}_time") in self.input_names:
                inputs[name] = to_seconds(values, np.nan)
        index_of = build_index(node_ids, "node")
        inputs["edge_index"] = self.index_endpoints(edges, edge_ids, index_of)
        if has_pairs:
            inputs["pairs"] = self.index_endpoints(pairs, pair_ids, index_of)
            keys = [{"source": a, "target": b} for a, b in zip(*pair_ids, strict=True)]
        if "edge_weight" in self.input_names:
            inputs["edge_weight"] = self.get_weights(edges, decimal)
        if "node_index" in self.input_names:
            inputs["node_index"] = np.array(find_ids(self._vector_index_of, node_ids))
        return inputs, keys

    @cached_property
    def _featurizer(self) -> Featurizer:
        return Featurizer.from_schema(self.schema)

    def _encode_molecules(self, tables: Tables, decimal: str | None) -> tuple[dict[str, Any], Rows]:
        """Without an id column, a molecule's id is its SMILES."""
        graphs, name = tables["graphs"], self.schema.get_name("smiles") or ""
        featurizer, column = self._featurizer, graphs.get_smiles_column(name)
        batch, edge_index, columns = featurizer.compute_columns(read_smiles(column, None)[0])
        inputs = {s.input_name: v for s, v in columns if s.input_name in self.input_names}
        times = self.read_times(tables, len(batch), batch)
        for spec in self.schema.get_user_graph_features():
            parsed = spec.parse(graphs.get_column(spec.name), decimal, times.get("graph"))
            inputs |= spec.encoder.to_feed(spec.input_name, parsed)
        has_ids = graphs.has_column(id_name := self.schema.get_name("id") or "id")
        ids = self.get_ids(graphs, "id", id_name) if has_ids else column.strings
        return inputs | {"batch": batch, "edge_index": edge_index}, [{"id": key} for key in ids]

    def encode_known_labels(self, labels: Mapping[Any, Any], keys: Rows) -> Any:
        """Return the input `known_labels`. In a two-sided graph, the ids are those of sources."""
        if not (correction := self.metadata.get("label_correction")):
            raise InputError(NO_KNOWN_LABELS_MESSAGE)
        if not isinstance(labels, Mapping):
            raise ValueError("known_labels must be a dict of labels by node id.")
        names, kind = self.metadata["label_names"], self.metadata["target"]
        width = len(correction["strength"])
        codes = np.full(len(keys), -1) if kind == "classes" else np.full((len(keys), width), np.nan)
        index_of = {key["id"]: i for i, key in enumerate(keys) if key.get("side") != "target"}
        indices = find_ids(index_of, map(format_value, labels))
        for index, (node, label) in zip(indices, labels.items(), strict=True):
            if index < 0:
                raise ValueError(f"known_labels: node {node!r} has no row. Add one, or remove it.")
            if not isinstance(label, list | tuple) and not format_value(label):
                continue
            try:
                if kind == "classes":
                    codes[index] = names.index(
                        str(label) if str(label) in names else format_value(label)
                    )
                elif kind == "flags":
                    is_collection = isinstance(label, list | tuple | Set | np.ndarray)
                    columns = [names.index(str(n)) for n in (label if is_collection else [label])]
                    codes[index] = np.isin(range(width), columns)
                else:
                    codes[index] = np.array(label, float).reshape(width)
            except ValueError, TypeError:
                expected = {"classes": f"one of {names}", "flags": f"a list of any of {names}"}
                raise ValueError(
                    f"known_labels: node {node!r} has {label!r}, but needs "
                    f"{expected.get(kind, f'{width} number(s)')}, or None."
                ) from None
        return codes if kind in ("classes", "flags") else mask_placeholders(codes)

    def decode(self, outputs: dict[str, Any], index: int) -> dict[str, Any]:
        """Return one row of the outputs."""
        if names := self.metadata["label_names"]:
            label, probabilities = outputs["label"][index], outputs["probabilities"][index].tolist()
            label = label if isinstance(label, str) else [name for name in label if name]
            return {"label": label, "probabilities": dict(zip(names, probabilities, strict=True))}
        if "probabilities" in outputs:
            return {"probability": float(outputs["probabilities"][index])}
        if "predictions" in outputs:
            return {"prediction": outputs["predictions"][index].squeeze().tolist()}
        return {"embedding": outputs["embeddings"][index].tolist()}


get_codec = cache_by_session(RowCodec)


def predict_rows(
    model: Any,
    nodes: Rows | None = None,
    edges: Rows | None = None,
    graphs: Rows | None = None,
    pairs: Rows | None = None,
    target_nodes: Rows | None = None,
    decimal: str | None = None,
    known_labels: Mapping[Any, Any] | None = None,
    **degrees: Any,
) -> Rows:
    """Return a row for each node, graph or pair, with its id and its prediction.

    `model` is from `open_model`. `decimal` overrides the decimal mark of training for text cells.
    `known_labels` has labels by node id, in the form of the result's `label` or `prediction`.
    `degrees` holds the file's optional inputs `degrees` and `weighted_degrees`.
    A model of molecules needs only `graphs`, with their SMILES, if RDKit is installed.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal is {decimal!r}, but must be '.' or ','.")
    given = zip(TABLE_NAMES, (nodes, edges, graphs, pairs, target_nodes), strict=True)
    tables = {name: RowTable(name, list(rows)) for name, rows in given if rows is not None}
    codec = get_codec(model)
    inputs, keys = codec.encode(tables, decimal)
    if known_labels is not None:
        inputs["known_labels"] = codec.encode_known_labels(known_labels, keys)
    outputs = predict(model, degrees | inputs)
    return [key | codec.decode(outputs, index) for index, key in enumerate(keys)]


def read_rows(path: str | PathLike[str]) -> Rows:
    """Return the rows of a UTF-8 CSV file with commas and a header."""
    with open(path, newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file)
        if len(names := reader.fieldnames or []) == 1 and re.search("[;\t|]", names[0]):
            raise ValueError(f"{path} must have commas between its cells.")
        return list(reader)
