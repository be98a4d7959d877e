"""The notes that a fit reports about its training and about inputs that it ignored."""

from minigcn.errors import InputError, Message, Option, OptionName
from minigcn.graph import Graph
from minigcn.graph.entry_tables import find_asymmetric_edges
from minigcn.graph.signature import InputSignature
from minigcn.graph.warning import warn
from minigcn.training.options import Settings, is_auto
from minigcn.training.specs import MODEL_SPECS, ModelSpec, get_spec
from minigcn.training.trainer import Trainer

MIN_STEP_COUNT = 20  # a model with fewer steps is barely trained
_DEFAULTS = {"use_bias": True, "scaling": "columns", "stopping": "best"}  # those not "auto"


def describe_convergence(trainer: Trainer, stopping: str) -> list[str]:
    epochs = trainer.epoch_count
    if stopping == "recent_mean" and trainer.has_stopped and trainer.step_count < MIN_STEP_COUNT:
        note = Message(
            t"The stopping rule of Kipf and Welling ended training after {epochs} epochs, so the "
            t"model is barely trained. Use another {OptionName('random_state')}, or "
            t"{Option('stopping', 'best')}."
        )
        return warn([note])
    is_improving = not trainer.has_stopped and trainer.best_epoch >= 0.95 * (epochs - 1)
    if trainer.objective.validate and is_improving:
        limit = OptionName("max_epochs" if epochs == trainer.max_epochs else "time_budget")
        note = Message(t"The model was still improving at its last epoch, {epochs}. Raise {limit}.")
        return [note]
    return []


def describe_unused_edge_inputs(
    graph: Graph, signature: InputSignature, spec: ModelSpec
) -> list[str]:
    unused = ["features"] * (graph.edge_attr is not None and not signature.num_edge_features)
    unused += ["types"] * (graph.edge_type is not None and not signature.edge_types)
    unused += ["directions"] * (signature.both_directions and not spec.edge_inputs)
    inputs = " and ".join(unused)
    note = f"The model {spec.name} ignores the edges' {inputs}, which gine uses."
    return [note] if unused and not spec.is_custom else []


def check_edge_directions(graph: Graph, signature: InputSignature) -> list[str]:
    """An undirected graph averages the features of a→b and b→a, as it does those of repeats.

    If they differ for most edges, the features describe a direction, which the mean would erase.
    """
    if graph.directed or not signature.num_edge_features:
        return []
    if not len(edges := find_asymmetric_edges(graph)):
        return []
    ids, option = graph.node_ids or range(graph.num_nodes), Option("directed", True)
    source, target = (ids[node] for node in graph.edge_index[:, edges[0]])
    cause = (
        t"{len(edges):,} edges, such as {source}→{target}, have other features than their reverse"
    )
    if len(edges) > graph.edge_index.shape[1] / 2:
        raise InputError(
            t"{cause}. To keep each direction's features, make the graph directed ({option}). "
            t"To average them, list both with the same source."
        )
    return warn([Message(t"{cause}, and are averaged with it. To keep them apart, pass {option}.")])


def find_inapplicable_options(
    options: Settings, signature: InputSignature, trainers: list[Trainer], has_messages: bool
) -> set[str]:
    """The options that this data, or the trained networks of `trainers`, give nothing to act on."""
    scales_edges = signature.num_edge_features and options["scaling"] != "rows"
    has_validation = trainers[0].objective.validate is not None
    is_applicable = {
        "scaling": signature.num_features or scales_edges,
        "node_vectors": not signature.num_nodes,  # without features, each node has a vector anyway
        "stopping": has_validation,
        "patience": has_validation or options["patience"] is None,
        "inner_weight_decay": any(t.optimizer.param_groups[1]["params"] for t in trainers),
        "num_neighbors": has_messages,
    }
    return {name for name, applies in is_applicable.items() if not applies}


def describe_unused_options(
    options: Settings, settings: Settings, task_options: tuple[str, ...], inapplicable: set[str]
) -> list[str]:
    """`task_options` are those that the task uses with any network."""
    specs = [get_spec(member["model"]) for member in settings.get("members", [settings])]
    unused = {name for spec in MODEL_SPECS.values() for name in spec.option_names}
    unused -= {*task_options, *(name for spec in specs for name in spec.option_names)}
    unused |= inapplicable
    if settings["batch_size"] is None:
        unused.add("num_neighbors")
    if "pooling" in options:  # whole graphs have no node ids, and are never sampled
        unused |= (
            {"node_vectors", "num_neighbors"} if options["node_vectors"] else {"num_neighbors"}
        )
    if settings.get("loss") == "pairs":
        unused.add("temperature")
    model = "a custom network" if specs[0].is_custom else f"the model {specs[0].name}"
    return [
        Message(t"The option {OptionName(name)} has no effect on {model} here.")
        for name, value in options.items()
        if name in unused and not is_auto(value) and value != _DEFAULTS.get(name, ...)
    ]
