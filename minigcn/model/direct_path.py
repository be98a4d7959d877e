"""Fitting the `DirectPath` of a model of molecules, which is a convex problem."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtri

from minigcn.autograd import Tensor, set_recording
from minigcn.kernels import Array
from minigcn.model.fitted import FittedModel
from minigcn.nn.direct_path import KNOT_COUNT, DirectPath
from minigcn.planning import load_rows
from minigcn.randomness import get_generator
from minigcn.tasks.graph import GraphSplit, GraphTask

MAX_LANDMARK_COUNT = 2048
MAX_ROW_COUNT = 20_000  # of training molecules, and again of validation molecules
USER_FEATURE_VARIANCE = 0.25  # of the graphs table's columns, relative to that of all descriptors
MIN_EIGENVALUE = 1e-3  # of the landmarks' kernel matrix; duplicates give smaller ones
PENALTIES = 6.0, 2.0, 0.6, 0.2, 0.06, 0.02  # L2 coefficients, for the summed loss
UNVALIDATED_PENALTY_COUNT = 4
FRACTIONS = 0.75, 0.5, 0.95, 0.25, 0.0  # by preference; with 1, `explain` could not score bonds
MIN_VALIDATION_COUNT = 10  # to favour the network, whose best epoch fits fewer rows by chance
LOSS_TOLERANCE = 2.5  # divided by √(validation rows), the relative difference that may be noise


def fit_direct_path(task: Any, split: GraphSplit, earlier: DirectPath | None) -> DirectPath:
    """A warm start keeps the scores of `earlier`, and its landmarks that `split` lacks."""
    rng, labels = get_generator(), split.labels
    train, val = (np.sort(rng.permutation(rows)[:MAX_ROW_COUNT]) for rows in labels[:2])
    path = copy.deepcopy(earlier) or _create_path(task, split, train)
    features = path.compute_features(*_select_molecules(split, train))
    _replace_landmarks(path, features)

    # With K = U S Uᵀ among the landmarks, W = U S^(-1/2) V has the kernel norm |V|.
    eigenvalues, vectors = np.linalg.eigh(path.compute_kernel(Tensor(path.landmarks.data.T)).data)
    is_kept = eigenvalues > MIN_EIGENVALUE
    basis = vectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
    kernel = path.compute_kernel(features).data
    design = np.c_[kernel @ basis, np.ones(len(train), np.float32)]  # the last weight is the bias
    offsets = kernel @ path.weight.data + path.bias.data
    mean_loss = task.target.build_loss(labels.codes[train], labels.weights[train])
    label_count = np.count_nonzero(~np.isnan(labels.codes[train]))
    curvatures = (design * design).sum(axis=0) * (2 if task.is_regression else 0.2)

    def compute_loss(v: Array) -> tuple[float, Array]:
        with set_recording(True):
            loss = mean_loss(logits := Tensor(design @ v + offsets, requires_grad=True))
            loss.backward()
        return label_count * loss.item(), label_count * (design.T @ logits.grad)

    v, solutions = np.zeros((design.shape[1], task.target.width), np.float32), []
    for penalty in PENALTIES if len(val) else PENALTIES[:UNVALIDATED_PENALTY_COUNT]:
        v = _minimize_penalized(compute_loss, v, np.r_[[penalty] * (len(v) - 1), 0], curvatures)
        solutions.append((path.weight.data + basis @ v[:-1], path.bias.data + v[-1]))
    if len(val):
        kernel = path.compute_kernel(path.compute_features(*_select_molecules(split, val))).data
        val_loss = task.target.build_loss(labels.codes[val], labels.weights[val])
        solutions.sort(key=lambda pair: -val_loss(Tensor(kernel @ pair[0] + pair[1])).item())
    path.weight.assign(solutions[-1][0])
    path.bias.assign(solutions[-1][1])
    return path


def add_direct_path(model: FittedModel, split: GraphSplit, path: DirectPath) -> FittedModel:
    """Give `path` the first of `FRACTIONS` that validates about as well as the best.

    The lowest validation loss favours the network, whose best epoch it selected.
    """
    if split.score_logits:
        val = split.labels.val
        path.fraction.assign([1])
        network_logits = model.compute_logits(split.inputs, val)
        difference = (
            replace(model, direct_path=path).compute_logits(split.inputs, val) - network_logits
        )
        choices = [f for f in FRACTIONS if f >= FRACTIONS[0] or len(val) >= MIN_VALIDATION_COUNT]
        losses = [split.score_logits(network_logits + f * difference)[0] for f in choices]
        limit = min(losses) * (1 + LOSS_TOLERANCE / len(val) ** 0.5)
        path.fraction.assign([choices[int(np.argmax(np.less_equal(losses, limit)))]])
    fraction = path.fraction.item()
    settings = model.settings | {"direct_path_weight": fraction}
    return replace(model, settings=settings, direct_path=path if fraction else None)


def _select_molecules(split: GraphSplit, rows: Array) -> tuple[Tensor, Array]:
    """Return the atoms' features and the batch vector of the sorted `rows`."""
    atoms = np.flatnonzero(np.isin(split.batch, rows))
    return load_rows(split.source_graph.x, atoms), np.searchsorted(rows, split.batch[atoms])


def _create_path(task: GraphTask, split: GraphSplit, train: Array) -> DirectPath:
    """Return a path with no landmarks, whose scores are fitted to the molecules `train`."""
    path = DirectPath(task.direct_width, 0, task.target.width)
    path.fraction.assign(FRACTIONS[:1])
    descriptors = path.pool_descriptors(*_select_molecules(split, train)).data
    variances = np.empty(task.direct_width)
    for index, values in enumerate(np.sort(descriptors.T)):
        knots = np.unique(values[np.linspace(0, len(values) - 1, KNOT_COUNT).astype(int)])
        ranks = np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")
        scores = ndtri(ranks / 2 / len(values))
        transformed, padding = np.interp(values, knots, scores), (0, KNOT_COUNT - len(knots))
        path.knots.data[index] = np.pad(knots, padding, "edge")
        path.scores.data[index] = np.pad(scores - transformed.mean(), padding, "edge")
        variances[index] = transformed.var()
    count = len(split.source_graph.encoding["featurizer"]["descriptors"])  # type: ignore[index]
    weights = np.full(task.direct_width, 1 / (variances[:count].sum() or 1))
    weights[count:] = USER_FEATURE_VARIANCE / (variances[count:].sum() or 1)
    # The mean squared distance is twice the total variance.
    path.scores.data *= np.sqrt(weights / (2 * weights @ variances or 1))[:, None]
    return path


def _replace_landmarks(path: DirectPath, features: Tensor) -> None:
    """Keep the landmarks that are not in `features`, and add some of those with the weight 0."""
    is_absent = path.compute_kernel(features).data.max(axis=0) < 2 - 1e-4  # K is 2 for equal rows
    rows = get_generator().permutation(features.shape[0])[: MAX_LANDMARK_COUNT - is_absent.sum()]
    path.landmarks.assign(np.c_[path.landmarks.data[:, is_absent], features.data[rows].T])
    path.weight.assign(np.pad(path.weight.data[is_absent], ((0, len(rows)), (0, 0))))


def _minimize_penalized(
    compute_loss: Callable[[Array], tuple[float, Array]],
    start: Array,
    penalties: Array,
    curvatures: Array,
) -> Array:
    """L-BFGS, with an L2 coefficient and an estimate of the loss's curvature for each row."""
    penalties, scales = penalties[:, None], (curvatures + penalties)[:, None] ** -0.5

    def compute_objective(flat: Any) -> tuple[float, Array]:
        v = flat.reshape(start.shape) * scales
        loss, gradient = compute_loss(v.astype(np.float32))
        return loss + (penalties * v * v).sum() / 2, ((gradient + penalties * v) * scales).ravel()

    options = {"maxiter": 20, "ftol": 1e-5}
    result = minimize(
        compute_objective, (start / scales).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return np.asarray(result.x.reshape(start.shape) * scales, np.float32)
