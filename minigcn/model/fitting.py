"""A whole fit, from options and data to a `FittedModel`."""

import math
import time
from dataclasses import replace
from functools import cache, partial
from typing import Any

from minigcn.autograd import Tensor
from minigcn.graph import Graph
from minigcn.graph.fit_record import FitRecord
from minigcn.graph.warning import warn
from minigcn.io.text import format_table
from minigcn.kernels import limit_threads
from minigcn.model.fitted import FitReport, FittedModel
from minigcn.model.known_labels import calibrate_model
from minigcn.model.node_vectors import remove_absent_nodes, select_input_columns
from minigcn.nn import Structure
from minigcn.planning import Trace
from minigcn.preprocessing.preprocessor import Preprocessor, compact_features
from minigcn.randomness import use_seed
from minigcn.tasks.base import Task
from minigcn.training import DataProfile, Split, diagnostics
from minigcn.training.custom import find_planning_obstacle
from minigcn.training.options import Settings, check_options, is_auto
from minigcn.training.selection import Trial, select_model
from minigcn.training.specs import EDGE_INPUTS, get_spec, resolve_settings
from minigcn.training.trainer import Trainer

REFIT_EPOCH_FRACTION = 0.25  # of the epochs so far
REFIT_LR_FRACTION = 0.25


def fit_model(task: Task, options: Settings, *data: Any) -> FittedModel:
    """`data` holds the arguments of `task.split_data`."""
    check_options(options)
    spec = None if is_auto(options["model"]) else get_spec(options["model"])
    with use_seed(options["random_state"]), limit_threads(options["n_jobs"]):
        task, split = task.split_data(options, *data)
        deadline = time.monotonic() + (math.inf if (t := options["time_budget"]) is None else t)

        graph, notes = split.source_graph, list(split.notes)
        x = compact_features(graph.x)
        edge_inputs = task.filter_edge_inputs(graph, spec.edge_inputs if spec else EDGE_INPUTS)
        preprocessor = task.fit_preprocessor(split, x, edge_inputs)
        if spec:
            notes += diagnostics.describe_unused_edge_inputs(graph, preprocessor.signature, spec)
        notes += diagnostics.check_edge_directions(graph, preprocessor.signature)
        notes += warn(preprocessor.describe_outliers(x, partial(task.describe_row, split)))
        split = task.transform_split(split, preprocessor)

        direct_path = None
        if getattr(task, "direct_width", 0):  # before the trials, which use up any time budget
            from minigcn.model.direct_path import add_direct_path, fit_direct_path  # a slow import

            direct_path = fit_direct_path(task, split, None)
        members, leaderboard = _run_trials(task, split, preprocessor, x, deadline)
        if options["verbose"] and leaderboard:
            print(format_table(leaderboard))
        best = members[0]
        preprocessor, settings, network = best.preprocessor, best.settings, best.network
        if len(members) > 1:
            settings = settings | {"members": [member.settings for member in members]}
            network = task.build_ensemble([member.network for member in members])

        best_epoch = best.trainer.best_epoch
        model = FittedModel(task, options, settings, preprocessor, network.eval(), best_epoch)
        model = model.with_hop_count()
        model = add_direct_path(model, split, direct_path) if direct_path else model
        notes += describe_training(model, [member.trainer for member in members], split, data)
        model, calibration_notes = calibrate_model(model, split)
        notes += calibration_notes
        report = FitReport(best.trainer.history, leaderboard, notes, split.example_hashes)
        model = replace(model, report=report)
        if split.needs_refit:
            model = refit_model(model, graph)
    return model


def describe_training(
    model: FittedModel, trainers: list[Trainer], split: Split, data: tuple[Any, ...]
) -> list[str]:
    """Notes on convergence, and on the options that had no effect."""
    task, options = model.task, model.options
    notes = diagnostics.describe_convergence(trainers[0], options["stopping"])
    has_messages = model.hops != 0 and split.graph.edge_index.size > 0
    names = diagnostics.find_inapplicable_options(options, model.signature, trainers, has_messages)
    names |= set() if task.uses_validation_share(*data) else {"validation_share"}
    notes += diagnostics.describe_unused_options(options, model.settings, task.option_names, names)
    if model.signature.time_filter == "nodes" and model.obstacle:
        notes += warn([f"A prediction may depend on later nodes, because {model.obstacle}."])
    return notes


def refit_model(model: FittedModel, graph: Graph) -> FittedModel:
    """Learn from all of `graph`. It trains `model.network` briefly, in place.

    A node's vector needs all of its edges. Other weights gain only from the latest ones.
    """
    task, options = model.task, model.options
    if not (model.signature.num_nodes or model.signature.num_vectors) and graph.edge_time is None:
        return model
    settings = model.settings | {
        "max_epochs": int(REFIT_EPOCH_FRACTION * (model.best_epoch + 1)) + 1,
        "lr": model.settings["lr"] * REFIT_LR_FRACTION,
    }
    with use_seed(options["random_state"]), limit_threads(options["n_jobs"]):
        present, columns = remove_absent_nodes(model.preprocessor, graph)
        split = task.transform_split(task.split_for_refit(graph, options), present)
        x = compact_features(present.signature.build_features(graph))
        with select_input_columns(task, settings, model.network, present, columns) as network:
            trainer = build_trainer(task, split, settings, present, network, x)
            trainer.run(title="all edges" if options["verbose"] else None)
            trainer.restore_best_weights()
        report = model.report
        assert report is not None
        hashes = FitRecord(report.example_hashes or {}).extend(split.example_hashes)
        model = replace(model, report=report._replace(example_hashes=hashes))
        return replace(model, task=task.refit(graph), network=model.network.eval())


def _run_trials(
    task: Task, split: Split, preprocessor: Preprocessor, x: Any, deadline: float
) -> tuple[list[Trial], list[dict[str, Any]]]:
    options, graph, signature = split.options, split.graph, preprocessor.signature
    profile = DataProfile.from_graph(graph, x, split.example_count, bool(signature.num_nodes))

    @cache
    def prepare_inputs(node_vectors: Any) -> tuple[Preprocessor, Any]:
        extended = preprocessor.with_node_vectors(graph, node_vectors)
        if x is not None and not extended.signature.indicator_count:
            return extended, x
        return extended, compact_features(extended.signature.build_features(graph))

    def create_trial(overrides: Settings, trial_split: Split) -> Trial:
        trial_options = options | overrides
        spec = get_spec(trial_options["model"])
        extended, inputs = prepare_inputs(task.get_node_vectors_option(spec, trial_options))
        trial_profile = profile._replace(example_count=trial_split.example_count)
        defaults = task.get_defaults(spec, trial_options, signature)
        settings = resolve_settings(trial_options, trial_profile, defaults)
        network = task.build_model(spec, settings, extended.network_signature)
        for module in network.modules():
            if isinstance(module, Structure):
                module.fit_scaling(trial_split.graph, trial_split.training_nodes)
        inputs = inputs if trial_split.nodes is None else inputs[trial_split.nodes]
        trainer = build_trainer(task, trial_split, settings, extended, network, inputs)
        return Trial(overrides, spec, settings, extended, network, trainer)

    candidates = _list_candidates(task, profile, options)
    subsample = partial(task.subsample, split, preprocessor)
    return select_model(candidates, create_trial, split, subsample, task.list_follow_ups, deadline)


def _list_candidates(task: Task, profile: DataProfile, options: Settings) -> list[Settings]:
    """The task's distinct candidates, without their overrides of options that the user set."""
    if not is_auto(options["model"]):
        return [{}]
    candidates = [
        {name: value for name, value in candidate.items() if is_auto(options[name])}
        for candidate in task.list_candidates(profile, options)
    ]
    return [c for index, c in enumerate(candidates) if c not in candidates[:index]]


def build_trainer(
    task: Task, split: Split, settings: Settings, preprocessor: Preprocessor, network: Any, x: Any
) -> Trainer:
    def trace_network(training: bool) -> Trace:
        def forward(x: Tensor, graph: Graph) -> Any:
            return network.train(training)(preprocessor.node_scaler(x), graph)

        obstacle = None
        if callable(settings["model"]):  # the tests check the built-in networks' plans
            encoder, signature = task.get_encoder(network), preprocessor.network_signature
            obstacle = find_planning_obstacle(encoder, signature, training)
        return Trace(forward, x, obstacle, edge_features=preprocessor.edge_width)

    objective = task.build_objective(split, network, settings, x, trace_network)
    return Trainer(network, objective, settings)
