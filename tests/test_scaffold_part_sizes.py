"""A default split by scaffold never scores a model on one or two molecules."""

import numpy as np
import pytest

from minigcn import read_tables

pytest.importorskip("rdkit")


@pytest.mark.parametrize(("split", "expected_sizes"), [(None, [6, 6]), ("scaffold", [1, 11])])
def test_nearly_empty_part_falls_back_to_random_split(split, expected_sizes):
    counts = {"c1ccccc1": 28, "C1CC1": 11, "C1CCC1": 1}
    smiles = ["C" * (i + 1) + ring for ring, count in counts.items() for i in range(count)]
    table = {"smiles": smiles, "y": np.random.default_rng(0).normal(size=len(smiles))}
    data = read_tables(graphs=table, smiles="smiles", label="y", numeric_label=True, split=split)
    assert sorted([data.val_mask.sum(), data.test_mask.sum()]) == expected_sizes
