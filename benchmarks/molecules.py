"""Molecules beside a random forest: python -m benchmarks.molecules [esol] [bbbp]

The method is in docs/benchmarks.md.
"""

import csv
import sys
import time

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import Descriptors, rdFingerprintGenerator
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import minigcn
from benchmarks import harness
from benchmarks.workloads import DATA_DIRECTORY
from minigcn.columns.schema import MORGAN_BIT_COUNT

IS_REGRESSION = {"esol": True, "bbbp": False}
PART_FRACTIONS = 0.7, 0.1, 0.2
SPLIT_COUNT, TREE_COUNT = 5, 500


def split_by_scaffold(scaffolds, seed):
    """Return the training, validation and test rows. A scaffold of over 5% of them trains."""
    _, groups, sizes = np.unique(scaffolds, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.argsort(sizes[order] <= 0.05 * len(groups), kind="stable")]
    capacities, parts = np.multiply(PART_FRACTIONS, len(groups)), np.empty(len(sizes), int)
    for group in order:
        parts[group] = next((part for part in (0, 1) if sizes[group] <= capacities[part]), 2)
        capacities[parts[group]] -= sizes[group]
    return [np.flatnonzero(parts[groups] == part) for part in range(3)]


def get_direct_inputs(graph):
    """Return the descriptors and the Morgan counts that minigcn has for one molecule."""
    bits, count = graph.x[:, -3:].astype(int), len(graph.encoding["featurizer"]["descriptors"])
    return np.r_[graph.x[0, :count], np.bincount(bits[bits >= 0], minlength=MORGAN_BIT_COUNT)]


def compute_all_inputs(smiles):
    """Return all of RDKit's descriptors, and its default Morgan counts in 2,048 bits."""
    molecules = list(map(Chem.MolFromSmiles, smiles))
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    descriptors = [list(Descriptors.CalcMolDescriptors(m, np.nan).values()) for m in molecules]
    counts = list(map(generator.GetCountFingerprintAsNumPy, molecules))
    return np.c_[np.nan_to_num(descriptors).clip(-1e30, 1e30), counts]


def score_model(model, inputs, y):
    if hasattr(model, "predict_proba"):
        return 100 * roc_auc_score(y, model.predict_proba(inputs)[:, 1])
    return root_mean_squared_error(y, model.predict(inputs))


def score_minigcn(graphs, y, rows, seed, is_regression):
    estimator = minigcn.GraphRegressor if is_regression else minigcn.GraphClassifier
    model = estimator(random_state=seed).fit(graphs, y, *rows[:2])
    return score_model(model, [graphs[row] for row in rows[2]], y[rows[2]])


def score_forest(x, y, rows, seed, is_regression):
    estimator = RandomForestRegressor if is_regression else RandomForestClassifier
    model = estimator(TREE_COUNT, random_state=seed, n_jobs=-1).fit(x[rows[0]], y[rows[0]])
    return score_model(model, x[rows[2]], y[rows[2]])


PEERS = {  # title: (the function from SMILES to inputs, the function that fits and scores)
    "minigcn": (minigcn.from_smiles, score_minigcn),
    "forest, same inputs": (
        lambda smiles: np.array(list(map(get_direct_inputs, minigcn.from_smiles(smiles)))),
        score_forest,
    ),
    "forest, all descriptors": (compute_all_inputs, score_forest),
}


def main(names):
    harness.describe_machine("rdkit", "scikit-learn")
    harness.print_header("data", "model", "mean", "each split", "from SMILES to a score")
    for name in names or IS_REGRESSION:
        with open(DATA_DIRECTORY / name / "molecules.csv", encoding="utf-8") as file:
            smiles, labels = zip(
                *((r["smiles"], r["label"]) for r in csv.DictReader(file)), strict=True
            )
        is_regression = IS_REGRESSION[name]
        y, digits = np.array(labels, float if is_regression else int), 3 if is_regression else 1
        scaffolds = list(map(MurckoScaffoldSmiles, smiles))
        splits = [split_by_scaffold(scaffolds, seed) for seed in range(SPLIT_COUNT)]
        for title, (featurize, score) in PEERS.items():
            start = time.perf_counter()
            inputs, middle = featurize(smiles), time.perf_counter()
            scores = [
                score(inputs, y, rows, seed, is_regression) for seed, rows in enumerate(splits)
            ]
            seconds = middle - start + (time.perf_counter() - middle) / SPLIT_COUNT
            mean, *cells = (f"{value:.{digits}f}" for value in (np.mean(scores), *scores))
            data = f"{name}, {'RMSE' if is_regression else 'AUC'}"
            harness.print_row(data, title, mean, ", ".join(cells), harness.format_duration(seconds))


if __name__ == "__main__":
    with rdBase.BlockLogs():
        main(sys.argv[1:])
