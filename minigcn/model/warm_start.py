"""A fit that continues from an earlier `FittedModel`: with its encoding, scaling and weights."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from minigcn.errors import InputError, Message, Option, OptionName
from minigcn.graph import Graph
from minigcn.graph.fit_record import FitRecord, hash_edges
from minigcn.graph.holdout import find_events
from minigcn.graph.types import get_type_names
from minigcn.graph.warning import warn
from minigcn.kernels import limit_threads
from minigcn.model.fitted import FitReport, FittedModel
from minigcn.model.fitting import build_trainer, describe_training, refit_model
from minigcn.model.known_labels import calibrate_model
from minigcn.model.node_vectors import (
    add_node_vectors,
    remove_absent_nodes,
    resize_network,
    select_input_columns,
)
from minigcn.nn import Module
from minigcn.preprocessing.preprocessor import Preprocessor, compact_features
from minigcn.randomness import use_seed
from minigcn.tasks.base import Task
from minigcn.tasks.linking.reconstruction import EdgeSplit
from minigcn.training import Split, diagnostics
from minigcn.training.options import Settings, check_options, is_auto
from minigcn.training.specs import COMMON_DEFAULTS
from minigcn.training.trainer import Trainer

LR_FRACTION = 0.35  # of the settings' lr, which would move every vector too far
PATIENCE = 5
UNVALIDATED_EPOCH_COUNT = 15
EPOCHS_PER_DATASET = 50  # times the fraction of new examples, this limits the epochs
MIN_VALIDATION_COUNT = 200  # of examples; with fewer, early stopping does not prevent overfitting
EARLIER_STEP_COUNT = 100
# These options can differ from the earlier fit's. The others define its network or its inputs.
UPDATE_OPTIONS = (
    *("lr", "weight_decay", "inner_weight_decay", "weight_averaging", "dropout", "input_dropout"),
    *("batch_size", "num_neighbors", "temperature", "class_weight"),
)
ADJUSTABLE_OPTIONS = (
    *UPDATE_OPTIONS,
    *("max_epochs", "patience", "stopping", "validation_share", "calibrate", "threshold"),
    *("time_budget", "random_state", "n_jobs", "verbose", "warm_start"),
)


def get_fit_record(model: FittedModel) -> FitRecord:
    if model.network is None or model.report is None:
        raise InputError(
            t"An ONNX file cannot be trained, so {OptionName('warm_start')} needs the .npz file."
        )
    return FitRecord(model.report.example_hashes or {})


def resume_fit(earlier: FittedModel, options: Settings, *data: Any) -> FittedModel:
    """`data` holds the arguments of `task.split_data`. `earlier` is not changed."""
    record = get_fit_record(earlier)
    check_options(options)
    member_settings = _update_settings(earlier, options)
    with use_seed(options["random_state"]), limit_threads(options["n_jobs"]):
        task, split = replace(earlier.task, fit_record=record).split_data(options, *data)
        record = task.fit_record or record
        deadline = time.monotonic() + (math.inf if (t := options["time_budget"]) is None else t)
        split = _validate_split(split, earlier.preprocessor)
        graph = split.source_graph
        preprocessor = add_node_vectors(earlier.preprocessor, graph)
        present, columns = remove_absent_nodes(preprocessor, graph)
        x = compact_features(present.get_features(graph))
        describe_row = partial(task.describe_row, split)
        notes = [*split.notes, *warn(present.describe_outliers(graph.x, describe_row))]
        notes += diagnostics.check_edge_directions(graph, present.signature)
        split = task.transform_split(split, present)

        networks, trainers, epoch_limit = [], [], _compute_epoch_limit(earlier, record, split)
        if epoch_limit == 0 and not isinstance(split, EdgeSplit):  # whose edges are its examples
            notes += warn([_describe_skipped_training(split)])
        is_ensemble = "members" in earlier.settings
        sources = earlier.network.members if is_ensemble else [earlier.network]
        earlier_columns = np.arange(earlier.preprocessor.network_signature.input_width)
        # A new node's vector needs many epochs, whose effect on the other weights is scaled down.
        has_new_vectors = preprocessor.network_signature.input_width > len(earlier_columns)
        full_limit = math.inf if split.metric_name else max(epoch_limit, UNVALIDATED_EPOCH_COUNT)
        limits = deadline, full_limit if has_new_vectors else epoch_limit
        for source, settings in zip(sources, member_settings, strict=True):
            networks.append(resize_network(task, settings, source, preprocessor, earlier_columns))
            with select_input_columns(task, settings, networks[-1], present, columns) as network:
                trainers.append(_train_network(task, split, settings, present, network, x, *limits))
            if has_new_vectors and (fraction := epoch_limit / (trainers[-1].best_epoch + 1)) < 1:
                arguments = task, settings, networks[-1], earlier.preprocessor, earlier_columns
                with select_input_columns(*arguments) as network:
                    _scale_update(network, source, fraction)

        settings, network, trainer = member_settings[0], networks[0], trainers[0]
        if is_ensemble:
            settings = settings | {"members": member_settings}
            network = task.build_ensemble(networks)
        parts = task, options, settings, preprocessor, network.eval(), trainer.best_epoch
        model = FittedModel(*parts, earlier.hops, earlier.obstacle)
        if earlier.direct_path:
            from minigcn.model.direct_path import add_direct_path, fit_direct_path  # a slow import

            model = add_direct_path(model, split, fit_direct_path(task, split, earlier.direct_path))
        notes += describe_training(model, trainers, split, data)
        model, calibration_notes = calibrate_model(model, split)
        task = replace(
            model.task.keep_absent_nodes(earlier.task, model.signature, graph), fit_record=None
        )
        hashes = split.example_hashes and record.extend(split.example_hashes)
        if hashes and not record.is_comparable(hashes["train"]):
            note = "The earlier model does not list its training rows in a form that matches these"
            note += ", as when their ids or times have changed. So none of them can validate or "
            note += "test it. Rows that are added later can."
            notes += warn([note])
        report = FitReport(trainer.history, [], notes + calibration_notes, hashes)
        model = replace(model, task=task, report=report)
        return refit_warm_model(model, graph) if split.needs_refit else model


def refit_warm_model(model: FittedModel, graph: Graph) -> FittedModel:
    """`refit_model`, with a lower lr if the edges that it adds are worth under one epoch."""
    hashes = hash_edges(graph, bool(getattr(model.task, "history", None)))[find_events(graph)]
    epoch_limit = EPOCHS_PER_DATASET * get_fit_record(model).compute_new_fraction({"train": hashes})
    settings = model.settings | {"lr": model.settings["lr"] * min(epoch_limit, 1)}
    return replace(refit_model(replace(model, settings=settings), graph), settings=model.settings)


def _update_settings(earlier: FittedModel, options: Settings) -> list[Settings]:
    """Each network's settings, with any adjustable options. "auto" keeps a setting."""
    members, changes = earlier.settings.get("members", [earlier.settings]), {}
    for name, value in options.items():
        if name in ADJUSTABLE_OPTIONS:
            if not is_auto(value):
                changes[name] = value
        elif value != earlier.options[name] and not is_auto(value):
            values = [member.get(name, earlier.options[name]) for member in members]
            if any(actual != value for actual in values) and name != "two_sided":
                actual = next(actual for actual in values if actual != value)
                raise InputError(
                    t"{OptionName(name)} is {value!r}, but the earlier model has {actual!r}, which "
                    t"a warm start keeps. Omit it, or fit without {Option('warm_start')}."
                )
    if "weight_decay" in changes:
        changes.setdefault("inner_weight_decay", changes["weight_decay"])
    # A file of an earlier version lacks the newer options of training.
    defaults = {k: COMMON_DEFAULTS[k] for k in ("weight_averaging", "batch_size", "num_neighbors")}
    return [
        defaults | {"inner_weight_decay": member["weight_decay"]} | member | changes
        for member in members
    ]


def _validate_split(split: Any, preprocessor: Preprocessor) -> Any:
    """Refuse data that the earlier network could not take, or would partly ignore."""
    signature, graph = preprocessor.signature, preprocessor.validate(split.source_graph)
    if getattr(split, "time_filter", None) and not signature.time_filter:
        raise InputError(
            t"The earlier model was trained without times, and this graph has node_time. Omit "
            t"that, or fit without {Option('warm_start')}."
        )
    for noun, known in ("node", signature.node_types), ("edge", signature.edge_types):
        types = getattr(graph, f"{noun}_type")
        if known and (new := set(get_type_names(types, f"{noun}_type")) - {*known, ""}):
            raise InputError(
                t"The {noun} type {min(new)!r} is new, and the earlier model has no weights for "
                t"it. Remove those {noun}s, or fit without {Option('warm_start')}."
            )
    if graph is split.source_graph:
        return split
    return replace(split, source_graph=graph, graph=preprocessor.validate(split.graph))


def _train_network(
    task: Task,
    split: Split,
    settings: Settings,
    preprocessor: Preprocessor,
    network: Module,
    x: Any,
    deadline: float,
    epoch_limit: float,
) -> Trainer:
    options, settings = split.options, settings | {"lr": settings["lr"] * LR_FRACTION}
    if is_auto(options["patience"]):
        settings["patience"] = min(settings["patience"] or PATIENCE, PATIENCE)
    if split.metric_name is None and is_auto(options["max_epochs"]):
        settings["max_epochs"] = UNVALIDATED_EPOCH_COUNT
    if epoch_limit < settings["max_epochs"]:  # a lower lr stands for the fraction of an epoch
        settings["max_epochs"] = max(math.ceil(epoch_limit), 1)
        settings["lr"] *= epoch_limit / settings["max_epochs"]
    trainer = build_trainer(task, split, settings, preprocessor, network, x)
    # This skips the warm-up of early stopping, and starts any average at the earlier weights.
    trainer.step_count = EARLIER_STEP_COUNT
    title = "warm start" if options["verbose"] else None
    trainer.run(math.inf, lambda: time.monotonic() > deadline, title)
    trainer.has_stopped |= trainer.epoch_count >= epoch_limit  # more max_epochs is no remedy
    trainer.restore_best_weights()
    return trainer


def _describe_skipped_training(split: Split) -> Message:
    fix = t"set {OptionName('max_epochs')}"
    fix += t"" if split.metric_name else t" and {Option('validation_share', 0)}"
    cause = t"No training row is new or has another label, and under {MIN_VALIDATION_COUNT} rows "
    cause += t"can validate, so the earlier weights were not trained. "
    return Message(cause + t"To train on changed features or edges, " + fix + t".")


def _scale_update(network: Module, source: Module, fraction: float) -> None:
    """Keep only `fraction` of each weight's change from `source`."""
    earlier_tensors = source.named_tensors()
    for name, tensor in network.named_tensors().items():
        earlier = earlier_tensors[name].data
        tensor.assign(earlier + fraction * (tensor.data - earlier))


def _compute_epoch_limit(earlier: FittedModel, record: FitRecord, split: Split) -> float:
    """The limit that replaces early stopping, if too few examples can validate.

    It follows the new examples, since a chain of warm starts would overfit the others.
    """
    options, hashes = split.options, split.example_hashes
    val_count = len(hashes.get("val", ()))
    if isinstance(split, EdgeSplit):
        val_count = split.val_pairs.shape[1] // 2
    # Without validation, a given max_epochs is exact only if the user expects no early stopping.
    obeys_max_epochs = val_count or not hashes or options["validation_share"] == 0
    if val_count >= MIN_VALIDATION_COUNT:
        return math.inf
    if obeys_max_epochs and not is_auto(options["max_epochs"]):
        return math.inf
    has_new_options = any(
        name in options
        and not is_auto(options[name])
        and options[name] != earlier.options.get(name)
        for name in UPDATE_OPTIONS
    )
    new_fraction = 1.0 if has_new_options or not hashes else record.compute_new_fraction(hashes)
    return min(
        EPOCHS_PER_DATASET * new_fraction, math.inf if val_count else UNVALIDATED_EPOCH_COUNT
    )
