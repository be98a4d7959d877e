"""Adding and removing the vectors of nodes, in a preprocessor and in a network's weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from minigcn.errors import InputError, Option
from minigcn.graph import Graph
from minigcn.kernels import Array
from minigcn.nn import Module
from minigcn.preprocessing.preprocessor import Preprocessor
from minigcn.tasks.base import Task
from minigcn.training.options import Settings
from minigcn.training.specs import get_spec


def add_node_vectors(preprocessor: Preprocessor, graph: Graph) -> Preprocessor:
    """Append a vector for each new node, unless the known nodes of its type have none."""
    signature = preprocessor.signature
    if not (count := signature.num_nodes or signature.num_vectors):
        return preprocessor
    is_new = signature.get_node_indices(graph) < 0
    if signature.num_vectors and signature.node_types and graph.node_type is not None:
        is_new &= np.isin(graph.node_type, list(set(graph.node_type[~is_new].tolist())))
    ids = graph.node_ids or range(graph.num_nodes)
    new_ids = [ids[node] for node in np.flatnonzero(is_new).tolist()]
    if signature.node_ids is None and graph.node_ids is None:
        return replace(preprocessor, signature=signature.with_node_ids(graph))
    return _set_vector_ids(preprocessor, (*(signature.node_ids or range(count)), *new_ids))


def remove_absent_nodes(
    preprocessor: Preprocessor, graph: Graph
) -> tuple[Preprocessor, Array | None]:
    """Without the vectors of the nodes that `graph` lacks, and the input columns that remain.

    Training omits those vectors, because weight decay would shrink them. If no node is absent,
    the columns are None.
    """
    signature, width = preprocessor.signature, preprocessor.network_signature.input_width
    if ids := signature.node_ids:
        indices = np.setdiff1d(signature.get_node_indices(graph), -1)
        if 0 < len(indices) < len(ids):
            offset = width - len(ids)
            present = _set_vector_ids(preprocessor, tuple(ids[i] for i in indices.tolist()))
            return present, np.r_[:offset, offset + indices]
    return preprocessor, None


def resize_network(
    task: Task, settings: Settings, source: Module, preprocessor: Preprocessor, columns: Array
) -> Module:
    """A new network for the inputs of `preprocessor`. It has those `columns` in common with
    `source`, and takes their weights."""
    spec = get_spec(settings["model"])
    network = task.build_model(spec, settings, preprocessor.network_signature)
    _copy_weights(source, network, columns)
    return network


@contextmanager
def select_input_columns(
    task: Task, settings: Settings, network: Module, present: Preprocessor, columns: Array | None
) -> Iterator[Module]:
    """Yield a network to train in place of `network`, which then gets its weights.

    `present` and `columns` are from `remove_absent_nodes`.
    """
    if columns is None:
        yield network
        return
    yield (subnetwork := resize_network(task, settings, network, present, columns))
    _copy_weights(subnetwork, network, columns)


def _set_vector_ids(preprocessor: Preprocessor, ids: tuple[Any, ...]) -> Preprocessor:
    signature = preprocessor.signature
    signature = replace(signature, node_ids=ids, num_nodes=signature.num_nodes and len(ids))
    node_scaler = replace(preprocessor.node_scaler, indicator_count=signature.indicator_count)
    return replace(preprocessor, signature=signature, node_scaler=node_scaler)


def _copy_weights(source: Module, destination: Module, columns: Array) -> None:
    """One network's input is those `columns` of the other's, and so is each axis that differs."""
    tensors = source.named_tensors()
    for name, tensor in destination.named_tensors().items():
        weights, values = tensors[name].data, tensor.data.copy()
        source_index, index = [], []
        for source_size, size in zip(weights.shape, values.shape, strict=True):
            if source_size != size and min(source_size, size) != len(columns):
                raise InputError(
                    t"The shape of the weight {name} is not that of one row for each node, so a "
                    t"warm start cannot change the nodes. Fit without {Option('warm_start')}."
                )
            source_index.append(columns if source_size > size else slice(None))
            index.append(columns if size > source_size else slice(None))
        values[*index] = weights[*source_index]
        tensor.assign(values)
