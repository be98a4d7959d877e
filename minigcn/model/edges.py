"""Predicting the labels of pairs with a `FittedModel`."""

import numpy as np

from minigcn.graph import Graph
from minigcn.graph.warning import warn
from minigcn.history.pairs import describe_pair
from minigcn.kernels import Array, limit_threads
from minigcn.model.fitted import FittedModel, check_finite
from minigcn.progress import track_progress
from minigcn.tasks.edge import EdgeTask

# A block of pairs bounds the memory. Each sorts the history again, so their number is bounded too.
MIN_BLOCK_SIZE, MAX_BLOCK_COUNT = 1 << 18, 12


def predict_edges(
    model: FittedModel[EdgeTask], graph: Graph, pairs: Graph, output: str, is_scored: bool = False
) -> Array:
    """The named `output` for each edge of `pairs`, from the history in `graph`."""
    task = model.task
    inputs = task.prepare_inputs(graph, pairs)
    inputs = task.hide_scored_labels(graph, pairs, inputs) if is_scored else inputs
    pair_count = pairs.edge_index.shape[1]
    size = max(MIN_BLOCK_SIZE, len(inputs.history.edges.times) // MAX_BLOCK_COUNT + 1)

    def predict_block(start: int) -> Array:
        rows = task.encoder.transform(inputs.take(slice(start, start + size)))
        warn(
            model.preprocessor.describe_outliers(rows.x, lambda i: describe_pair(pairs, start + i))
        )
        return model.backend.compute(model, rows, output, None)

    with limit_threads(model.options["n_jobs"]):
        starts = track_progress(range(0, max(pair_count, 1), size), "predicting")
        return check_finite(np.concatenate(list(map(predict_block, starts)))[:pair_count], output)
