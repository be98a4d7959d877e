"""What the tasks with labels share, whether those belong to nodes or to graphs."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from minigcn.autograd import Tensor
from minigcn.columns.placeholders import mask_placeholders
from minigcn.graph import Graph
from minigcn.graph.fit_record import TRAIN, VAL, hash_rows, identify_examples, warn_of_trained_rows
from minigcn.graph.identity import hash_with_values
from minigcn.graph.signature import decode_schema
from minigcn.graph.splitting import Examples
from minigcn.graph.times import to_seconds
from minigcn.graph.warning import warn
from minigcn.kernels import Array
from minigcn.preprocessing.outliers import format_examples
from minigcn.preprocessing.preprocessor import Preprocessor
from minigcn.randomness import get_generator
from minigcn.tasks import labels, periods, row_selection, targets
from minigcn.tasks.base import LogitFunction, Task
from minigcn.tasks.targets import MulticlassTarget, MultilabelTarget, RegressionTarget, Target
from minigcn.tasks.targets.calibration import CalibrationData
from minigcn.tasks.targets.common import to_matrix
from minigcn.tasks.targets.label_outliers import correct_outliers, summarize_examples
from minigcn.tasks.targets.regression import to_columns
from minigcn.tasks.targets.warm_start import keep_classes, keep_units
from minigcn.training import Objective, Settings
from minigcn.training.batches import Batches
from minigcn.training.split import LogitScorer, Split
from minigcn.training.subsampling import sample_stratified


class LabelledData(NamedTuple):
    """The arguments of `fit`."""

    inputs: Any  # a graph, or a list of graphs
    y: Any
    train_mask: Any
    val_mask: Any
    sample_weight: Any
    is_categorical: bool = False  # whether the type of y declares classes

    def align(self) -> LabelledData:
        """Each argument in the order of the nodes, or of the graphs, which become a list."""
        inputs = self.inputs
        return LabelledData(
            row_selection.list_graphs(inputs),
            row_selection.align_values(self.y, inputs, "y"),
            row_selection.align_selection(self.train_mask, inputs, "train_mask"),
            row_selection.align_selection(self.val_mask, inputs, "val_mask"),
            row_selection.align_values(self.sample_weight, inputs, "sample_weight"),
            str(getattr(self.y, "dtype", "")) == "category",
        )


class Labels(NamedTuple):
    """The indices of the training and validation examples, and every example's code and weight."""

    train: Array
    val: Array
    codes: Array
    weights: Array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LabelSplit(Split):
    inputs: Any  # a graph, or a list of graphs
    labels: Labels
    training_end: float | None = None  # the latest time of a training label, in seconds
    time_filter: str | None = None  # as in `InputSignature`


@dataclass(frozen=True, eq=False, repr=False)
class SupervisedTask[SplitType: LabelSplit = Any](Task[SplitType]):
    is_regression: bool = False
    target: Target = None  # type: ignore[assignment]  # until split_data
    target_names: tuple[str, ...] = field(default=(), kw_only=True)  # of a regressor's columns

    estimator_names: ClassVar[tuple[str, str]]  # the classifier and the regressor

    @property
    def estimator_name(self) -> str:
        return self.estimator_names[self.is_regression]

    def uses_validation_share(self, *data: Any) -> bool:
        return data[0].val_mask is None

    def fit_preprocessor(
        self, split: SplitType, x: Any, edge_inputs: tuple[str, ...]
    ) -> Preprocessor:
        """With times, it is fitted on the training period alone."""
        if split.training_end is None:
            return super().fit_preprocessor(split, x, edge_inputs)
        graph = split.source_graph
        period = periods.take_period(graph, split.training_end)
        x = None if x is None else x[split.training_nodes]
        fitted = super().fit_preprocessor(replace(split, source_graph=period), x, edge_inputs)
        signature = fitted.signature
        signature = replace(
            signature.with_node_ids(graph) if signature.num_nodes else signature,
            time_filter=split.time_filter,
            uses_edge_time=bool(split.time_filter) and graph.edge_time is not None,
        )
        return replace(fitted, signature=signature)

    def calibrate(
        self, split: SplitType, preprocessor: Preprocessor, network: Any, predict: LogitFunction
    ) -> tuple[Self, list[str]]:
        (train, rows, codes, weights), target = split.labels, copy.deepcopy(self.target)
        if isinstance(target, RegressionTarget):  # a total is noisy, so it takes all labels
            is_needed = target.is_logged.any() and split.options["estimate"] != "typical"
            rows = np.concatenate([train, rows]) if is_needed else rows[:0]
        logits = predict(split.inputs, rows) if len(rows) else np.empty((0, target.width))
        notes = target.calibrate(CalibrationData(logits, codes[rows], weights[rows]), split.options)
        return replace(self, target=target), notes

    def get_class_names(self) -> list[str]:
        if isinstance(self.target, RegressionTarget):
            return []
        return list(map(str, self.target.classes.tolist()))

    def order_label_columns(self, y: Any) -> Any:
        """Put a data frame's columns in the order of training, if they have the same names."""
        columns = {str(column): column for column in getattr(y, "columns", ())}
        names = self.target_names
        if isinstance(self.target, MultilabelTarget):
            names = tuple(self.get_class_names())
        is_reordered = tuple(columns) != names and sorted(columns) == sorted(names)
        return y[[columns[name] for name in names]] if is_reordered else y

    def to_json(self) -> dict[str, Any]:
        names = {"target_names": self.target_names} if self.target_names else {}
        return self.target.to_json() | names

    @classmethod
    def from_json(cls, header: dict[str, Any]) -> Self:
        target = targets.from_json(header)
        names = tuple(map(str, header.get("target_names", ())))
        return cls(isinstance(target, RegressionTarget), target, target_names=names)

    def _split_labels(
        self,
        options: Settings,
        graph: Graph,
        data: LabelledData,
        describe: Callable[[int], str],
        batch: Array | None = None,
        pairs: Graph | None = None,
    ) -> tuple[Self, LabelSplit]:
        """Fit the target. Labels outside the masks are ignored.

        `describe` names an example. With `batch`, the examples are the graphs of a union, and with
        `pairs` they are its edges.
        """
        if self.fit_record:
            data = data._replace(y=self.order_label_columns(data.y))
            self = replace(self, fit_record=self.fit_record.match_rows(graph, batch, pairs))
        names = decode_schema(graph.encoding).label_names if graph.encoding else None
        names = getattr(data.y, "columns", names)
        y = labels.to_label_array(data.y, row_selection.count_examples(data.inputs))
        weights = row_selection.check_sample_weight(
            data.sample_weight, has_label := labels.has_label(y)
        )
        is_usable = has_label & (weights > 0)
        train, val = row_selection.split_by_masks(is_usable, data.train_mask, data.val_mask)
        used = train if val is None else np.concatenate([train, val])
        notes: list[str] = []
        if self.is_regression:
            y, notes = self._remove_placeholders(y, used, describe)
            is_usable &= labels.has_label(y)
            train, val = row_selection.split_by_masks(is_usable, data.train_mask, data.val_mask)
            used = train if val is None else np.concatenate([train, val])
        fraction = self.get_validation_fraction(options)
        times = periods.get_example_times(graph, batch, used, describe)
        if self.fit_record:
            train, val = self._split_unseen(graph, batch, pairs, train, val, times, fraction)
            used = np.concatenate([train, val])
        elif times is not None and val is None:
            train, val = periods.hold_out_latest(train, times, fraction)
            used = train if val is None else np.concatenate([train, val])
        target: Target
        if self.is_regression:
            target, used_labels, outlier_notes = self._fit_regression(
                options, data, y, used, len(train), describe
            )
            notes += outlier_notes
        else:
            target = self._fit_classes(data, y, train, used, names)
            target = keep_classes(self.target, target) if self.fit_record else target
            used_labels = y[used]
        used_codes = target.encode(used_labels)
        codes = np.zeros((len(y), *used_codes.shape[1:]), used_codes.dtype)
        codes[used] = used_codes
        hashes = hash_rows(graph, batch, pairs, used)
        if val is None:
            keys = hashes if batch is None and pairs is None else None
            examples = Examples.from_graph(graph, batch, train, keys)
            strata = target.get_strata(codes[train])
            train, val = row_selection.split_stratified(train, strata, fraction, examples)
        target.fit_class_statistics(codes[train], weights[train], options)
        task = replace(self, target=target)
        if self.is_regression and names is not None and len(names) == target.width > 1:
            task = replace(task, target_names=tuple(map(str, names)))
        if batch is None and graph.feature_names and not decode_schema(graph.encoding).label_names:
            _check_no_label_feature(graph, used, y[used], self.is_regression)
        fields = task._get_label_fields(Labels(train, val, codes, weights / weights[used].mean()))
        fields |= {"inputs": data.inputs, "notes": tuple(notes)}
        if (times := periods.get_example_times(graph, batch, train, describe)) is not None:
            fields["training_end"] = end = float(times.max())
            fields["is_training_period"] = periods.find_nodes_until(graph, end)
            if batch is None or graph.edge_time is not None:  # a whole graph is in its own past
                fields["time_filter"] = kind = "nodes" if batch is None else "graphs"
                note = periods.describe_time_filter(graph, kind, options["both_directions"])
                fields["notes"] += (note,) * bool(graph.edge_index.size)
        is_val = np.isin(used, val)
        fields["example_hashes"] = {
            "train": hashes[~is_val],
            "val": hashes[is_val],
            "labels": _hash_labels(hashes[~is_val], fields["labels"], used[~is_val]),
        }
        if self.fit_record and not self.fit_record.is_comparable(hashes):
            # The earlier fit may have trained on the rows outside the masks too.
            fields["example_hashes"]["train"] = hash_rows(
                graph, batch, pairs, has_label.nonzero()[0]
            )
        return task, LabelSplit(options, graph, graph, **fields)

    def _split_unseen(
        self,
        graph: Graph,
        batch: Array | None,
        pairs: Graph | None,
        train: Array,
        val: Array | None,
        times: Array | None,
        fraction: float,
    ) -> tuple[Array, Array]:
        """The training rows of a warm start, and validation rows that were never trained on."""
        record = self.fit_record
        assert record is not None
        if val is not None:
            is_kept = record.find_parts(hash_rows(graph, batch, pairs, val)) != TRAIN
            warn_of_trained_rows(is_kept, "validation rows")
            return train, val[is_kept]
        examples = identify_examples(graph, batch, pairs, train)
        if pairs is not None and pairs.edge_time is not None:
            times = to_seconds(pairs.edge_time[train])
        if times is not None and np.ptp(times):
            parts = record.extend_time_split(examples.hashes, times, [fraction], batch is not None)
        else:
            parts = record.extend_split(examples, [fraction], int(get_generator().integers(2**32)))
        if not fraction or TRAIN not in parts:
            return train, train[:0]
        return train[parts == TRAIN], train[parts == VAL]

    def _remove_placeholders(
        self, y: Array, used: Array, describe: Callable[[int], str]
    ) -> tuple[Array, list[str]]:
        """Return `y` as floats, with NaN for each placeholder and outside the rows `used`."""
        given = to_columns(y[used], self.estimator_names[0])
        values = np.full((len(y), given.shape[1]), np.nan)
        values[used] = mask_placeholders(given)
        is_placeholder = np.isnan(values[used]) & ~np.isnan(given)
        examples = _format_labels(given, is_placeholder, used, describe)
        note = f"Placeholders in the labels: {examples}. They count as unlabelled."
        return values.reshape(y.shape), warn([note] if examples else [])

    def _fit_regression(
        self,
        options: Settings,
        data: LabelledData,
        y: Array,
        used: Array,
        train_count: int,
        describe: Callable[[int], str],
    ) -> tuple[RegressionTarget, Array, list[str]]:
        """Returns the corrected labels of `used` too, whose training examples come first."""
        given = y[used].reshape(len(used), -1)
        values = given.copy()
        for column in values.T:
            correct_outliers(column, lambda rows: summarize_examples(data.inputs, used[rows]))
        target = RegressionTarget.fit(values[:train_count], options["estimate"])
        target = keep_units(self.target, target) if self.fit_record else target
        is_changed = (np.abs(values - given) > 0) | (
            (values < target.floor) & (target.is_logged > 0)
        )
        examples = _format_labels(given, is_changed, used, describe)
        note = f"Outliers in the labels: {examples}. They are moved into the range of the others."
        return target, values, warn([note] if examples else [])

    def _fit_classes(
        self, data: LabelledData, y: Array, train: Array, used: Array, names: Any
    ) -> Target:
        """Suspicious placeholder labels are refused, unless `train_mask` includes them."""
        regressor, has_mask = self.estimator_names[1], data.train_mask is not None
        if y.ndim == 2:
            multilabel = MultilabelTarget.fit(y[used], regressor, names)
            if not has_mask or (multilabel.encode(y[train]) == 1).any(axis=1).all():
                codes = multilabel.encode(y[used])
                labels.check_not_one_hot(codes[~np.isnan(codes).any(axis=1)])
            return multilabel
        multiclass = MulticlassTarget.fit(y[used], regressor, data.is_categorical)
        labels.check_no_placeholder(multiclass.classes, y[train if has_mask else train[:0]])
        return multiclass

    def _get_label_fields(self, encoded: Labels) -> dict[str, Any]:
        """The fields of a `LabelSplit` that depend on its labels."""
        has_validation = len(encoded.val) > 0
        return {
            "labels": encoded,
            "example_count": len(encoded.train),
            "metric_name": f"val_{self.target.metric_name}" if has_validation else None,
            "score_logits": self._build_validation_scorer(encoded) if has_validation else None,
        }

    def _build_validation_scorer(self, encoded: Labels) -> LogitScorer:
        codes, weights = encoded.codes[encoded.val], encoded.weights[encoded.val]
        loss = self.target.build_loss(codes, weights)
        score = partial(self.target.score_logits, weights=weights if np.ptp(weights) else None)
        return lambda logits: (loss(Tensor(logits)).item(), score(logits, codes))

    def _subsample_labels(self, encoded: Labels, count: int) -> Labels:
        """About `count` training examples, and half as many validation examples."""

        train, val, codes, _ = encoded
        train = sample_stratified(train, self.target.get_strata(codes[train]), count)
        val = sample_stratified(val, self.target.get_strata(codes[val]), count // 2)
        return encoded._replace(train=train, val=val)

    def _build_objective(self, split: LabelSplit, training: Batches, val: Batches) -> Objective:
        """The batches of `val` must come in the order of `split.labels.val`."""
        train, _, codes, weights = split.labels
        full_batch_loss = self.target.build_loss(codes[train], weights[train])

        def iterate_losses() -> Iterable[Tensor]:
            for batch, logits in training():
                if batch is train:
                    yield full_batch_loss(logits)
                else:
                    yield self.target.build_loss(codes[batch], weights[batch])(logits)

        def compute_val_logits() -> Array:
            return np.concatenate([logits.data for _, logits in val()])

        if not ((score_logits := split.score_logits) and (metric_name := split.metric_name)):
            return Objective(iterate_losses, None)

        def validate() -> dict[str, float]:
            loss, score = score_logits(compute_val_logits())
            return {"val_loss": loss, metric_name: score}

        return Objective(iterate_losses, validate, compute_val_logits)


def _hash_labels(hashes: Array, encoded: Labels, rows: Array) -> Array:
    """Hash `rows` with their codes and weights, rounded so that a small drift changes few."""
    values = np.column_stack([encoded.codes[rows], encoded.weights[rows]])
    return hash_with_values(hashes, np.round(2 * np.nan_to_num(values, nan=-1)))


def _format_labels(values: Array, mask: Array, rows: Array, describe: Callable[[int], str]) -> str:
    """Name the first few cells of `values` in `mask`. `rows` has the example of each row."""
    examples, cells = rows[mask.nonzero()[0]].tolist(), values[mask]
    return format_examples(len(cells), lambda i: f"{describe(examples[i])} has {cells[i]:g}")


def _check_no_label_feature(graph: Graph, rows: Array, y: Array, is_regression: bool) -> None:
    """Reject a named feature that is a function of `y`, as `read_tables` does for its `label`."""
    from minigcn.tables.leakage import find_leaking_feature  # a slow import

    if y.ndim == 1 and not is_regression:
        columns = [labels.encode_labels(labels.find_classes(y), y)]
    else:
        columns = list(to_matrix(y, y.size // len(y)).T)
    if graph.feature_names and (index := find_leaking_feature(graph.x, rows, columns)) is not None:
        raise ValueError(
            f"The feature {graph.feature_names[index]!r} is y under another coding, so the model "
            "would only copy it. Build the graph without it, or if it is a real feature, fit on "
            "graph.replace(feature_names=None)."
        )
