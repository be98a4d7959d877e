"""A custom network, as in `model=MyNet`: building it, and checking it on a probe graph."""

import copy
import inspect
import pickle
import random
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from minigcn import ops
from minigcn.autograd import Tensor, freeze_buffers, history, set_recording
from minigcn.graph import Graph
from minigcn.graph.collection import join
from minigcn.graph.signature import InputSignature
from minigcn.kernels import Array
from minigcn.nn import Module
from minigcn.planning import find_input_dependence, find_obstacle, is_close, load_rows
from minigcn.randomness import use_seed

CONTRACT = "MyNet(in_features, out_features) must give a minigcn.Module with forward(x, adj)"
PROBE_NODE_COUNT = 151


def get_name(factory: Any) -> str:
    """For messages and model files. Nothing is ever imported by this name."""
    return str(getattr(getattr(factory, "func", factory), "__name__", type(factory).__name__))


def build_network(
    factory: Callable[..., Any], signature: InputSignature, out_features: int
) -> Module:
    """`factory` is also given edge_features and edge_types, if it has arguments of those names."""
    name, keywords = get_name(factory), getattr(factory, "keywords", {})
    try:
        parameters = inspect.signature(factory).parameters
        sizes = {key: size for key, size in signature.get_edge_sizes().items() if key in parameters}
        network = factory(signature.input_width, out_features, **sizes | keywords)
    except TypeError as error:
        raise ValueError(f"{name} could not be built ({error}). {CONTRACT}.") from error
    if not isinstance(network, Module) or not hasattr(network, "forward"):
        raise ValueError(f"{name} gave a {type(network).__name__}. {CONTRACT}.")
    if not network.parameters():
        raise ValueError(f"{name} has no parameters. Give it layers or a Parameter.")
    for tensor in network.named_tensors().values():  # float64 would slow every later step
        tensor.data = tensor.data.astype(np.float32)
    if (logits := _run_probe(network, _build_probe(signature))) is not None:
        _check_output(name, logits, out_features)
    return network


def _check_output(name: str, logits: Tensor, out_features: int) -> None:
    if logits.shape != (PROBE_NODE_COUNT, out_features):
        raise ValueError(
            f"For {PROBE_NODE_COUNT} nodes, {name} gives the shape {logits.shape}. "
            f"It must give a row for each node, with out_features={out_features} columns."
        )
    for step in (tensor.step for tensor in history(logits) if tensor.step):
        if step.declaration and not step.declaration.pure:
            raise ValueError(
                f"{name} applies {step.primitive} in eval mode, so its outputs would vary. "
                "Make that step depend on self.training, as in dropout(h, 0.5, self.training)."
            )


def check_graph_independence(network: Module, signature: InputSignature) -> None:
    """A batch is one `Graph`, so a graph's output must not depend on the other graphs in it."""
    probe = _build_probe(signature)
    alone = _run_probe(network, probe)
    together = _run_probe(network, join([probe, probe.replace(x=abs(probe.x) * 3)])[0])
    if alone is None or together is None:
        return
    if not is_close(together.data[:PROBE_NODE_COUNT], alone.data):
        raise ValueError(
            "This network mixes the nodes of different graphs, as h.mean(axis=0) does, since it "
            "is given many graphs as one. Leave pooling to the estimator."
        )


def compute_embeddings_and_logits(network: Any, x: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
    """The logits serve as the embeddings too, unless the network has this method itself."""
    if hasattr(network, "embeddings_and_logits"):
        embeddings, logits = network.embeddings_and_logits(x, graph)
        return embeddings, logits
    logits = network(x, graph)
    return logits, logits


def find_planning_obstacle(
    network: Module, signature: InputSignature, training: bool
) -> str | None:
    """The reason why `network` cannot be planned in that mode, or None."""
    clone = copy.deepcopy(network).train(training)

    def forward(x: Tensor, graph: Graph) -> Any:
        if training:
            return clone(x, graph)
        return ops.concat(compute_embeddings_and_logits(clone, x, graph))

    probe, state = _build_probe(signature), _serialize_state(clone)
    if obstacle := find_obstacle(forward, probe):
        return obstacle
    if _serialize_state(clone) != state:
        return "forward() changes its own attributes, or draws random numbers outside primitives"
    x, weights = load_rows(probe.x, slice(None)), clone.named_tensors().values()
    return find_input_dependence(forward, x, probe, weights)


def _serialize_state(network: Module) -> bytes:
    """What `forward` can change outside the tape: numbers, buffers and random generators."""
    types = Real, np.random.Generator, np.random.RandomState, random.Random
    attributes = [v for m in network.modules() for v in vars(m).values() if isinstance(v, types)]
    versions = [tensor.version for tensor in network.named_tensors().values() if tensor.is_buffer]
    return pickle.dumps((attributes, versions, random.getstate(), np.random.get_state()))  # noqa: NPY002


def compute_fingerprint(network: Module, signature: InputSignature) -> Array:
    """Some outputs on the probe graph, by which `load` recognizes the network."""
    logits = _run_probe(network, _build_probe(signature))
    return np.zeros(0) if logits is None else np.nan_to_num(logits.data[::10], posinf=0, neginf=0)


def _run_probe(network: Module, probe: Graph) -> Tensor | None:
    """The output in eval mode, or None if it fails, as a network tied to one graph may."""
    was_training = network.training
    try:
        with use_seed(0), set_recording(True), freeze_buffers(), np.errstate(all="ignore"):
            return ops.densify(network.eval()(load_rows(probe.x, slice(None)), probe))
    except Exception:  # if it fails on the real graph too, the user sees that error
        return None
    finally:
        network.train(was_training)


def _build_probe(signature: InputSignature) -> Graph:
    """A small graph that matches `signature`, with a hub, a long path and isolated nodes.

    Model files hold outputs for it, so it must never change.
    """
    k, width = np.arange(PROBE_NODE_COUNT - 6), signature.input_width
    edges = np.hstack([[k, k + 1], [k[:70] * 0, k[:70]], [k[:90], k[:90] ** 2 % 89]])
    edges.sort(axis=0)
    weights = 0.5 + edges.sum(axis=0) % 4 if signature.weighted else None
    entries = np.arange(PROBE_NODE_COUNT * min(width, 16))
    coordinates = entries // min(width, 16), entries * 7919 % width
    x = csr_array((entries**2 % 101 / 32 - 1.5, coordinates), (PROBE_NODE_COUNT, width))
    is_sparse = signature.sparse or (signature.num_features is None and width > 1)
    edge_fields: dict[str, Any] = {}
    if count := signature.num_edge_features:
        edge_fields["edge_attr"] = np.outer(edges.sum(axis=0), np.arange(count) + 3) % 7 / 3 - 1
    if signature.edge_types:
        edge_fields["edge_type"] = edges.sum(axis=0) % len(signature.edge_types)
    features = x if is_sparse else x.toarray()
    return Graph(features, edges, weights, directed=signature.directed, **edge_fields)
