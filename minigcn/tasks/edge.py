"""Predicting a class, labels or numbers for each pair of nodes.

Message passing is precomputed, as aggregates of each pair's history. So the network sees a graph
with a node for each pair and no edges, and the rest is the node task.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from minigcn.columns.placeholders import mask_placeholders
from minigcn.errors import InputError, Message, Option, OptionName
from minigcn.graph import Graph
from minigcn.graph.pairs import filter_edges
from minigcn.graph.signature import InputSignature, decode_schema
from minigcn.graph.times import to_seconds
from minigcn.graph.warning import warn
from minigcn.history.columns import build_own_columns
from minigcn.history.encoder import PairEncoder, PairInputs
from minigcn.history.feature_blocks import Scale
from minigcn.history.pairs import check_labels_have_times, describe_pair, group_pairs
from minigcn.kernels import Array
from minigcn.preprocessing.outliers import compute_trimmed_range
from minigcn.preprocessing.preprocessor import Preprocessor
from minigcn.randomness import get_generator
from minigcn.tasks import labels, row_selection
from minigcn.tasks.periods import hold_out_latest
from minigcn.tasks.supervised import LabelledData, Labels, LabelSplit
from minigcn.tasks.tabular import TabularTask
from minigcn.tasks.targets import MulticlassTarget, RegressionTarget
from minigcn.tasks.targets.common import to_matrix
from minigcn.training import Settings

MAX_LABEL_WIDTH = 32  # the most frequent classes, whose rates are aggregated
MAX_TRAIN_COUNT, MAX_VAL_COUNT = 1_000_000, 250_000  # of the pairs whose features `fit` holds


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EdgeSplit(LabelSplit):
    pairs: Graph
    pair_rows: Array  # the index in `pairs` of each node of `graph`


@dataclass(frozen=True, eq=False, repr=False)
class EdgeTask(TabularTask):
    encoder: PairEncoder = None  # type: ignore[assignment]  # until split_data
    label_columns: tuple[int, ...] = ()  # the target's columns that are aggregated
    last_fitted_time: float = 0.0  # of a training or validation label, in seconds for dates

    estimator_names = "EdgeClassifier", "EdgeRegressor"

    def split_data(  # type: ignore[override]
        self, options: Settings, data: LabelledData, pairs: Graph
    ) -> tuple[Self, EdgeSplit]:
        """`data.inputs` is the graph, and the other fields have a row for each edge of `pairs`."""
        for name in ("both_directions", "node_vectors"):
            if options[name] is True:
                raise InputError(t"{OptionName(name)} does not apply to labels on edges. Omit it.")
        graph, count = data.inputs, pairs.edge_index.shape[1]
        if count == 0:
            raise ValueError("pairs is empty. Give at least one labelled pair for each class.")
        y = labels.to_label_array(data.y, count)
        signature = InputSignature.from_graph(graph, use_node_ids=False)
        replace(signature, directed=pairs.directed).check(pairs)
        own_columns = build_own_columns(pairs, signature, np.zeros(count), {})
        rows = Graph(own_columns if own_columns.shape[1] else None, num_nodes=count)
        data = self._hold_out_validation(options, data._replace(inputs=rows), y, pairs)
        rows = rows.replace(encoding=graph.encoding and {"labels": graph.encoding.get("labels")})
        task, split = self._split_labels(
            options, rows, data, partial(describe_pair, pairs), pairs=pairs
        )
        train, val, codes, weights = split.labels

        names = decode_schema(graph.encoding).label_names or list(getattr(data.y, "columns", ()))
        if self.fit_record:
            scale = self.encoder.aggregator.label_scale
        else:
            task, scale = task._fit_label_scale(y[train], names)
        known_rows = train if pairs.edge_time is None else slice(None)
        values = np.full((count, len(scale.names)), np.nan)
        values[known_rows] = task.encode_history_labels(y[known_rows])
        if self.fit_record:
            encoder = self.encoder.with_labels(graph, pairs, values)
        else:
            encoder = PairEncoder.fit(graph, pairs, scale, values, train, options["label_delay"])
        notes = _list_notes(encoder, options)
        used = np.concatenate([train, val])
        end = 1.0 if pairs.edge_time is None else float(to_seconds(pairs.edge_time[used]).max())

        if len(train) > MAX_TRAIN_COUNT or len(val) > MAX_VAL_COUNT:
            weights = weights.copy()
            train, val = (
                _sample_rows(part, task.target.get_strata(codes[part]), limit, weights)
                for part, limit in ((train, MAX_TRAIN_COUNT), (val, MAX_VAL_COUNT))
            )
            used = np.concatenate([train, val])
            weights /= weights[used].mean()
            notes.append(
                f"A sample of {len(train):,} pairs trains the network, and one of {len(val):,} "
                "validates it. The other pairs are history."
            )
        inputs = encoder.prepare(graph, filter_edges(pairs, used), None)
        if self.fit_record:
            rows = encoder.transform(inputs)
        else:
            encoder, rows = encoder.select_features(inputs, len(train))
        task = replace(task, encoder=encoder, train_count=len(train), last_fitted_time=end)
        train, val = np.split(np.arange(len(used)), [len(train)])
        edge_times = inputs.history.edges.times
        if len(edge_times) and edge_times.min() >= inputs.times[train].max():
            note = t"No training pair has an earlier edge, so the model uses no history. To use "
            note += t"edges of the same time, read the table with {Option('time', False)}."
            notes += warn([Message(note)])
        fields = task._get_label_fields(Labels(train, val, codes[used], weights[used]))
        fields |= {"inputs": rows, "notes": (*split.notes, *notes)}
        fields["example_hashes"] = split.example_hashes
        return task, EdgeSplit(options, rows, rows, **fields, pairs=pairs, pair_rows=used)

    def _hold_out_validation(
        self, options: Settings, data: LabelledData, y: Array, pairs: Graph
    ) -> LabelledData:
        """Without `val_mask`, validate on the latest training labels, or else on random pairs."""
        times, has_label = pairs.edge_time, labels.has_label(y)
        if times is not None:
            check_labels_have_times(pairs, np.flatnonzero(has_label))
        fraction = self.get_validation_fraction(options)
        if data.val_mask is not None or not fraction or self.fit_record:
            return data
        has_label &= row_selection.check_sample_weight(data.sample_weight, has_label) > 0
        train = row_selection.select_labelled(data.train_mask, has_label, "train_mask")
        val = None if times is None else hold_out_latest(train, times[train], fraction)[1]
        if val is None:
            strata = np.zeros(len(train), np.intp)
            if y.ndim == 1 and not self.is_regression:
                strata = labels.encode_labels(labels.find_classes(y[train]), y[train])
            _, val = row_selection.split_stratified(
                train, strata, fraction, group_pairs(pairs, train)
            )
        val_mask = np.isin(all_rows := np.arange(len(y)), val)
        train_mask = None if data.train_mask is None else np.isin(all_rows, train) & ~val_mask
        return data._replace(train_mask=train_mask, val_mask=val_mask) if len(val) else data

    def _fit_label_scale(self, y: Array, names: list[str]) -> tuple[Self, Scale]:
        """Choose the columns to aggregate from the training labels `y`."""
        target, name = self.target, names[0] if len(names) == 1 else "label"
        columns = np.arange(min(target.width, MAX_LABEL_WIDTH))
        if isinstance(target, MulticlassTarget):
            by_count = np.argsort(
                -np.bincount(target.encode(y), minlength=target.width), stable=True
            )
            columns = by_count[1:] if target.width == 2 else by_count[:MAX_LABEL_WIDTH]
            names = [f"{name}={label}" for label in target.classes.tolist()]
        elif len(names) != target.width:
            names = [name] if target.width == 1 else [f"{name} {i}" for i in range(target.width)]
        task = replace(self, label_columns=tuple(columns.tolist()))
        values = task.encode_history_labels(y)
        if isinstance(target, RegressionTarget):
            names = [
                f"{'log ' * bool(log)}{n}" for n, log in zip(names, target.is_logged, strict=True)
            ]
            for column in values.T:
                if len(known := np.sort(column[~np.isnan(column)])):
                    column.clip(*compute_trimmed_range(known), out=column)
        return task, Scale.fit([str(names[index]) for index in columns], values)

    def encode_history_labels(self, y: Array) -> Array:
        """A float32 row for each label, of NaN if it is missing or is a class that is unknown."""
        target, has_label = self.target, labels.has_label(y)
        values = np.full((len(y), len(self.label_columns)), np.nan, np.float32)
        if not has_label.any():
            return values
        if isinstance(target, MulticlassTarget):
            codes = target.encode_true_labels(y[has_label])[:, None]
            values[has_label] = np.where(codes < 0, np.nan, codes == self.label_columns)
            return values
        matrix = to_matrix(y[has_label], target.width)
        if isinstance(target, RegressionTarget):
            matrix = target.to_model_scale(mask_placeholders(matrix))
        values[has_label] = matrix[:, self.label_columns].clip(-1e38, 1e38)
        return values

    def prepare_inputs(self, graph: Graph, pairs: Graph) -> PairInputs:
        """The known labels are `graph.edge_label`, or else those of the fit."""
        return self.encoder.prepare(graph, pairs, self.encode_history_labels)

    def select_scored_pairs(self, pairs: Graph, rows: Array) -> Graph:
        """Return those `rows` of `pairs`, which have labels to be scored."""
        if self.encoder.aggregator.time_type:
            check_labels_have_times(pairs, rows)
        return filter_edges(pairs, rows)

    def hide_scored_labels(self, graph: Graph, pairs: Graph, inputs: PairInputs) -> PairInputs:
        """Without times, `graph.edge_label` would show held-out `pairs` each other's labels."""
        if graph.edge_label is None or inputs.history.label_folds is None:
            return inputs
        history, fitted = inputs.history, self.encoder.prepare(graph, pairs, None).history
        held_out = inputs.ends[:, ~fitted.contains_pairs(fitted.labels.ends, inputs.ends)]
        known = history.labels.take(~history.contains_pairs(held_out, history.labels.ends))
        return inputs._replace(history=history.with_labels(known, uses_folds=True))

    def fit_preprocessor(self, split: LabelSplit, x: Any, edge_inputs: Any) -> Preprocessor:
        """The scaling has only training rows. An unusual aggregate is not an error in the input."""
        preprocessor = super().fit_preprocessor(split, x[: len(split.labels.train)], edge_inputs)
        own_count, signature = self.encoder.own_count, preprocessor.signature
        ranges = tuple(item for item in signature.usual_ranges if item[0] < own_count)
        return replace(preprocessor, signature=replace(signature, usual_ranges=ranges))

    def describe_row(self, split: Any, row: int) -> str:
        return describe_pair(split.pairs, int(split.pair_rows[row]))

    def to_json(self) -> dict[str, Any]:
        own_keys = {"pair_encoder": self.encoder.to_json(), "label_columns": self.label_columns}
        return super().to_json() | own_keys | {"last_fitted_time": self.last_fitted_time}

    @classmethod
    def from_json(cls, header: dict[str, Any]) -> Self:
        encoder, columns = PairEncoder.from_json(header["pair_encoder"]), header["label_columns"]
        task = replace(super().from_json(header), encoder=encoder, label_columns=tuple(columns))
        return replace(task, last_fitted_time=float(header["last_fitted_time"]))


def _sample_rows(rows: Array, strata: Array, limit: int, weights: Array) -> Array:
    """Return about `limit` of `rows`, with all those of small `strata`, such as rare classes.

    It divides their `weights` by the sampling rates, in place, so that the loss is unbiased.
    """
    if len(rows) <= limit:
        return rows
    sizes = np.bincount(strata)
    ascending = np.sort(sizes)
    smaller_totals = np.cumsum(ascending) - ascending
    stratum_limit = ((limit - smaller_totals) / np.arange(len(sizes), 0, -1)).max()
    rates = np.minimum(stratum_limit / sizes[strata], 1)
    weights[rows] /= rates
    return rows[get_generator().random(len(rows)) < rates]


def _list_notes(encoder: PairEncoder, options: Settings) -> list[str]:
    notes, delay = [], encoder.aggregator.label_delay
    if isinstance(model := options["model"], str) and model not in ("auto", "mlp", "resmlp"):
        notes.append(f"The model {model} passes no messages here, since aggregates replace them.")
    if encoder.edge_mode == "ignored":
        note = "The graph has the labelled pairs as edges, but no edge_time to order them by."
        notes += warn([f"{note} Its edges are not used. Give the graph edge_time."])
    if encoder.aggregator.time_type and delay == 0:
        option = Option("label_delay")
        notes.append(Message(t"Each label counts as known from its time. If not, pass {option}."))
    elif encoder.aggregator.time_type and math.isfinite(delay):
        notes.append(f"Each label counts as known {options['label_delay']} after its time.")
    return notes
