"""From a graph, its known labels and some pairs to a row of features for each pair."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from minigcn.columns.parsing import find_ids
from minigcn.errors import InputError, Option, OptionName
from minigcn.graph import Graph
from minigcn.graph.signature import InputSignature
from minigcn.graph.times import check_comparable_times, has_dates, to_seconds
from minigcn.history import columns
from minigcn.history.durations import choose_durations, estimate_time_step, parse_duration
from minigcn.history.events import Events, History, LabelStore, renumber_nodes
from minigcn.history.feature_blocks import Block, Feature, Scale
from minigcn.history.features import ENDS, NEIGHBOUR_GROUPS, PairAggregator, uses_labels
from minigcn.io.model_file import convert_to_tuples
from minigcn.kernels import Array
from minigcn.kernels.threads import map_parallel

MAX_EDGE_COLUMN_COUNT, MAX_NODE_COLUMN_COUNT = 8, 32  # that are aggregated


class PairInputs(NamedTuple):
    """The pairs and their history, whose nodes are numbered as in `node_ids`.

    The index after those stands for all other nodes, which have no events.
    """

    history: History
    ends: Array
    times: Array
    own_columns: Any  # of each pair and of its two ends, dense or sparse
    node_ids: list[Any]

    def take(self, rows: slice) -> PairInputs:
        return self._replace(
            ends=self.ends[:, rows], times=self.times[rows], own_columns=self.own_columns[rows]
        )


class _PreparedGraph(NamedTuple):
    """What `PairEncoder.prepare` caches, so that a later call reads only its pairs' events."""

    history: History
    node_ids: list[Any]
    index_by_id: dict[str, int]
    next_time: float  # after all events


@dataclass(frozen=True, eq=False)
class PairEncoder:
    """A pair's features are its own columns, and then the aggregates of each of `groups`.

    signature: that of the graph of the fit.
    edge_mode: "timed" if its edges had times. Otherwise they are "static", and as early as
        their nodes, or "ignored" if they include labelled pairs, which have times.
    edge_columns, node_columns: the indices of the columns that are aggregated.
    selected: the indices of the features that vary in training, which the network takes.
    labels: those of the fit. They are the known labels for any graph that has no `edge_label`.
    """

    signature: InputSignature
    edge_mode: str
    aggregator: PairAggregator
    edge_columns: list[int]
    node_columns: list[int]
    labels: LabelStore
    groups: list[str]
    selected: list[int]

    @classmethod
    def fit(
        cls, graph: Graph, pairs: Graph, labels: Scale, y: Array, train: Array, label_delay: Any
    ) -> PairEncoder:
        """`y` has a row for each pair, of NaN if its label must stay unknown.

        `select_features` completes the fit.
        """
        times, time_type = _get_times(pairs, np.inf), _get_time_type(pairs)
        label_delay = 0 if label_delay is None else label_delay
        if time_type is None and label_delay not in (0, "0", np.inf, "inf"):
            option = OptionName("label_delay")
            raise InputError(t"{option} needs a time for each label. Add the times, or omit it.")
        delay = parse_duration(label_delay, time_type == "dates", "label_delay")
        signature = InputSignature.from_graph(graph, use_node_ids=False)
        edge_values = columns.build_edge_matrix(graph, signature)
        node_values = columns.build_node_matrix(graph, signature)
        own_values = columns.build_edge_matrix(pairs, signature)[train]
        ends = pairs.edge_index[:, train]
        train_y = np.nan_to_num(labels.standardize(y[train]))
        edge_columns = columns.select_correlated([own_values], train_y, MAX_EDGE_COLUMN_COUNT)
        end_values = [columns.build_node_matrix(pairs, signature)[end] for end in ends]
        node_columns = columns.select_correlated(end_values, train_y, MAX_NODE_COLUMN_COUNT)

        is_past = _get_times(graph, np.inf) <= times[train].max()
        past_nodes, _ = renumber_nodes(graph.edge_index[:, is_past], graph.num_nodes)
        edge_names, node_names = columns.list_feature_names(signature)
        aggregator = PairAggregator(
            time_type,
            estimate_time_step(times[train]),
            choose_durations(times[train], time_type == "dates"),
            delay,
            _fit_scale(edge_names, edge_values[is_past], edge_columns),
            _fit_scale(node_names, node_values[past_nodes], node_columns),
            labels,
        )
        store = _store_labels(pairs, y)
        mode, groups = "static" if graph.edge_time is None else "timed", aggregator.list_groups()
        encoder = cls(signature, mode, aggregator, edge_columns, node_columns, store, groups, [])
        return encoder._ignore_untimed_pairs(graph, pairs)

    def with_labels(self, graph: Graph, pairs: Graph, y: Array) -> PairEncoder:
        """The same features, with the labels of a later fit. The arguments are those of `fit`."""
        if (actual := _get_time_type(pairs)) != (expected := self.aggregator.time_type):
            raise InputError(
                t"The earlier model's pairs had {expected or 'nothing'} as their time, and these "
                t"have {actual or 'nothing'}. Match that, or fit without {Option('warm_start')}."
            )
        # The copy of the signature has an empty cache, without the history of the earlier labels.
        encoder = replace(self, signature=replace(self.signature), labels=_store_labels(pairs, y))
        return encoder._ignore_untimed_pairs(graph, pairs)

    def _ignore_untimed_pairs(self, graph: Graph, pairs: Graph) -> PairEncoder:
        if self.aggregator.time_type and self.edge_mode == "static":
            history, ends, *_ = self.prepare(graph, pairs, None)
            if history.contains_pairs(graph.edge_index, ends).any():
                return replace(self, edge_mode="ignored")
        return self

    def select_features(self, inputs: PairInputs, train_count: int) -> tuple[PairEncoder, Graph]:
        """Drop the features that are constant in training, and the aggregates that repeat one.

        The first `train_count` pairs train. Also return the result's `transform(inputs)`.
        """
        training = inputs.take(slice(train_count))
        selected, width = columns.find_varying(training.own_columns), inputs.own_columns.shape[1]
        groups = self.aggregator.list_nonempty_groups(inputs.history, training.ends)
        blocks, digests = dict[str, Block](), set()
        for group, block in zip(groups, self._aggregate(inputs, groups), strict=True):
            values, indices = block[1][:train_count], []
            varying = set(columns.find_varying(values))
            if (end := NEIGHBOUR_GROUPS.get(group)) is not None:  # its node columns come last
                varying -= {values.shape[1] + i for i in _find_constant_columns(training, end)}
            for index in sorted(varying):
                if (digest := hash(values[:, index].tobytes())) not in digests:
                    digests.add(digest)
                    indices.append(width + index)
            if indices:
                blocks[group], selected, width = block, selected + indices, width + values.shape[1]
        if not selected:  # the network needs an input
            encoder = replace(self, groups=self.groups[:1], selected=[0])
            return encoder, encoder.transform(inputs)
        encoder = replace(self, groups=list(blocks), selected=selected)
        return encoder, encoder._build_rows(inputs, list(blocks.values()))

    def prepare(
        self, graph: Graph, pairs: Graph, encode_labels: Callable[[Array], Array] | None
    ) -> PairInputs:
        """Validate the inputs. With `encode_labels`, any `graph.edge_label` is the known labels."""
        aggregator, signature = self.aggregator, self.signature
        for checked in graph, pairs:
            replace(signature, directed=checked.directed).check(checked)
        self._check_times(graph, pairs)
        encode_labels = None if graph.edge_label is None else encode_labels
        cache, key = signature.get_cache(graph), f"{self.edge_mode} history {bool(encode_labels)}"
        if key not in cache:
            cache[key] = self._prepare_graph(graph, encode_labels)
        history, node_ids, index_by_id, next_time = cache[key]

        ends = pairs.edge_index
        if pairs.node_ids is not graph.node_ids or pairs.num_nodes != graph.num_nodes:
            nodes, ends = renumber_nodes(ends, pairs.num_nodes)
            ids = pairs.node_ids or range(pairs.num_nodes)
            indices = np.array(find_ids(index_by_id, (str(ids[n]) for n in nodes.tolist())), int)
            ends = np.where(indices < 0, len(node_ids), indices)[ends]
        times = np.ones(ends.shape[1])
        if aggregator.time_type:
            times = np.nan_to_num(_get_times(pairs, np.nan), nan=next_time)
        own_columns = columns.build_own_columns(pairs, signature, times, self.periods)
        return PairInputs(history, ends, times, own_columns, node_ids)

    def _prepare_graph(
        self, graph: Graph, encode_labels: Callable[[Array], Array] | None
    ) -> _PreparedGraph:
        aggregator, signature = self.aggregator, self.signature
        node_ids = list(graph.node_ids or range(graph.num_nodes))
        index_by_id = {str(node): index for index, node in enumerate(node_ids)}
        edge_times = np.zeros(graph.edge_index.shape[1])
        if aggregator.time_type and graph.edge_time is not None:
            edge_times = to_seconds(graph.edge_time, np.inf)  # no time may be any time
        elif aggregator.time_type:
            edge_times += -np.inf if self.edge_mode == "static" else np.inf
            if graph.node_time is not None:
                end_times = to_seconds(graph.node_time)[graph.edge_index]
                edge_times = np.maximum(edge_times, end_times.max(axis=0))
        if encode_labels and graph.edge_label is not None:
            labels = Events(graph.edge_index, edge_times, encode_labels(graph.edge_label))
            labels = labels.take(~np.isnan(labels.values).all(axis=1))
        else:
            names, labels = self.labels
            indices = find_ids(index_by_id, names)
            for row in np.flatnonzero(np.less(indices, 0)).tolist():
                indices[row] = index_by_id.setdefault(names[row], len(index_by_id))
            labels = labels._replace(ends=np.array(indices, np.int64)[labels.ends])
            node_ids += list(index_by_id)[len(node_ids) :]
        times = np.r_[edge_times, labels.times]
        latest = times[np.isfinite(times)].max(initial=self.labels.events.times.min())

        edge_values = columns.build_edge_matrix(graph, signature)[:, self.edge_columns]
        node_values = columns.build_node_matrix(graph, signature)[:, self.node_columns]
        edges = Events(graph.edge_index, edge_times, aggregator.edge_scale.standardize(edge_values))
        labels = labels.take((labels.times < np.inf) & (aggregator.label_delay < np.inf))
        history = History.from_events(
            len(node_ids) + 1,
            aggregator.node_scale.standardize(columns.to_dense(node_values)),
            edges.take(edges.times < np.inf),
            labels._replace(values=aggregator.label_scale.standardize(labels.values)),
            uses_folds=not aggregator.time_type,
        )
        next_time = latest + max(aggregator.time_step, np.spacing(latest))
        return _PreparedGraph(history, node_ids, index_by_id, next_time)

    @property
    def periods(self) -> dict[str, int]:
        has_calendar = self.aggregator.time_type == "dates"
        return columns.get_periods(self.aggregator.time_step) if has_calendar else {}

    @property
    def own_count(self) -> int:
        """The number of selected features that are not aggregates. They come first."""
        return int(np.searchsorted(self.selected, len(self._list_own_names())))

    def _list_own_names(self) -> list[str]:
        names, node_names = columns.list_feature_names(self.signature)
        names += [f"{end}'s {name}" for end in ENDS for name in node_names]
        return names + [f"{name} ({part})" for name in self.periods for part in ("sine", "cosine")]

    def transform(self, inputs: PairInputs) -> Graph:
        """Return the network's input: a node for each pair, or one of zeros if there is no pair."""
        return self._build_rows(inputs, self._aggregate(inputs, self.groups))

    def compute_features(self, inputs: PairInputs) -> tuple[list[Feature], Any]:
        """Return the aggregates' descriptions, and the matrix of all features."""
        return _join_blocks(inputs, self._aggregate(inputs, self.groups))

    def _build_rows(self, inputs: PairInputs, blocks: list[Block]) -> Graph:
        features, x = _join_blocks(inputs, blocks)
        names = self._list_own_names() + [feature.name for feature in features]
        names = [names[index] for index in self.selected]
        x = columns.take_columns(x, self.selected) if x.shape[0] else np.zeros((1, len(names)))
        return Graph(x, feature_names=names if len(set(names)) == len(names) else None)

    def _aggregate(self, inputs: PairInputs, groups: list[str]) -> list[Block]:
        history, ends, times, *_ = inputs

        def aggregate_rows(rows: Any, visible: History, names: list[str]) -> dict[str, Block]:
            pair_ends, pair_times = ends[:, rows], times[rows]
            incident = visible.select_incident(pair_ends, pair_times.max(initial=-np.inf))
            blocks = map_parallel(
                lambda name: self.aggregator.aggregate(name, incident, pair_ends, pair_times), names
            )
            return dict(zip(names, blocks, strict=True))

        uses_folds = history.label_folds is not None and len(times)
        folded = list(filter(uses_labels, groups)) if uses_folds else []
        blocks = aggregate_rows(slice(None), history, [g for g in groups if g not in folded])
        for rows, visible in history.split_folds(ends) if folded else ():
            for group, (features, values) in aggregate_rows(rows, visible, folded).items():
                if group not in blocks:
                    blocks[group] = features, np.empty((len(times), len(features)), np.float32)
                blocks[group][1][rows] = values
        return [blocks[group] for group in groups]

    def _check_times(self, graph: Graph, pairs: Graph) -> None:
        if (expected := self.aggregator.time_type) is None:
            return
        if graph.edge_time is None:
            check_comparable_times(node_time=graph.node_time, time=pairs.edge_time)
        for name, timed in ("The graph's edge_time", graph), ("The time of the pairs", pairs):
            if (actual := _get_time_type(timed)) not in (None, expected):
                raise ValueError(
                    f"{name} holds {actual}, but the model's times are {expected}. Convert it."
                )
        needs_times = self.edge_mode == "timed" or graph.edge_label is not None
        if needs_times and graph.edge_time is None and graph.edge_index.size:
            raise ValueError("The model was trained on edges with times. Give the graph edge_time.")

    def to_json(self) -> dict[str, Any]:
        parts = {
            name: getattr(self, name).to_json() for name in ("signature", "aggregator", "labels")
        }
        return vars(self) | parts

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> PairEncoder:
        aggregator = PairAggregator.from_json(data["aggregator"])
        if unknown := set(data["groups"]) - set(aggregator.list_groups()):
            raise ValueError(f"{min(unknown)!r} is not a group of aggregates")
        parts: dict[str, Any] = {
            "signature": InputSignature.from_json(data["signature"], convert_to_tuples),
            "aggregator": aggregator,
            "labels": LabelStore.from_json(data["labels"], len(aggregator.label_scale.names)),
        }
        return cls(**data | parts)


def _join_blocks(inputs: PairInputs, blocks: list[Block]) -> Block:
    features = [feature for block in blocks for feature in block[0]]
    return features, columns.stack_columns([inputs.own_columns, *(block[1] for block in blocks)])


def _find_constant_columns(inputs: PairInputs, end: int) -> list[int]:
    """Return the negative indices of the node columns that are equal at all neighbours of `end`.

    In a two-sided graph those are the columns of its own side, whose means tell nothing.
    """
    edges, values = inputs.history.edges, inputs.history.node_values
    ends = edges.take(edges.times < inputs.times.max()).ends
    neighbours, _ = renumber_nodes(ends[::-1][np.isin(ends, inputs.ends[end])], len(values))
    is_constant = (values[neighbours] == values[neighbours[:1]]).all(axis=0)
    return [int(index) - values.shape[1] for index in np.flatnonzero(is_constant)]


def _store_labels(pairs: Graph, y: Array) -> LabelStore:
    known = Events(pairs.edge_index, _get_times(pairs, np.inf), y).take(~np.isnan(y).all(axis=1))
    return LabelStore.from_events(known, pairs.node_ids or range(pairs.num_nodes))


def _get_time_type(graph: Graph) -> str | None:
    if graph.edge_time is None or np.isnan(graph.edge_time).all():
        return None
    return "dates" if has_dates(graph.edge_time) else "numbers"


def _get_times(graph: Graph, missing: float) -> Array:
    """Return each edge's time. In a graph with no times it is 0, unless `missing` is NaN."""
    if graph.edge_time is None:
        return np.full(graph.edge_index.shape[1], missing if np.isnan(missing) else 0.0)
    return to_seconds(graph.edge_time, missing)


def _fit_scale(names: list[str], values: Any, indices: list[int]) -> Scale:
    return Scale.fit([names[index] for index in indices], columns.to_dense(values[:, indices]))
