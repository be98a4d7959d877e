"""Telling the rows that a model was fitted on from those that it has not seen."""

from dataclasses import replace
from typing import Any

import numpy as np

from minigcn.graph.collection import join
from minigcn.graph.dataset import Dataset
from minigcn.graph.fit_record import are_indices
from minigcn.graph.identity import hash_examples
from minigcn.graph.splitting import Examples
from minigcn.model.fitted import FittedModel
from minigcn.tasks.labels import has_label


def restore_split(model: FittedModel[Any], data: Dataset) -> Dataset | None:
    """Return `data` with the masks of the model's fit, or None if the model has no record of it.

    The test rows are all others, except duplicates of fitted rows and rows of their groups.
    There are no masks if all rows are new.
    """
    if not (recorded := model.report and model.report.example_hashes) or data.y is None:
        return None
    if are_indices(recorded["train"]):
        return None
    is_split_by_time = model.signature.schema.is_split_by_time
    train_count = 0 if data.train_mask is None else np.count_nonzero(data.train_mask)
    # These are the rows of the first fit, and no warm start has trained on more.
    if is_split_by_time and train_count >= len(recorded["train"]):
        return data
    graph, batch = join(data.graphs) if data.graphs else (data.graph, None)
    graph = model.preprocessor.validate(graph)
    if not len(rows := np.flatnonzero(has_label(data.y))):
        return None
    examples = Examples.from_graph(graph, batch, rows, hash_examples(graph, batch, rows))
    if is_split_by_time:  # equal rows at different times are different events
        examples = replace(examples, groups=np.arange(len(rows)))
    if data.groups is not None and model.signature.schema.get_name("groups"):
        examples = examples.merge_groups(data.groups[rows].astype(str))
    is_fitted = [np.isin(examples.hashes, recorded[name]) for name in ("train", "val")]
    own_parts = np.select(is_fitted, [0, 1], 2)
    parts = np.full(len(data.y), -1)
    group_parts = examples.reduce_groups(own_parts)[examples.groups]
    parts[rows] = np.where(own_parts < 2, own_parts, group_parts)
    is_new = (own_parts == 2).all()
    masks = [None if is_new or part not in parts else parts == part for part in range(3)]
    return replace(data, train_mask=masks[0], val_mask=masks[1], test_mask=masks[2])
