"""The output of a classifier's file that holds its predictions, with the thresholds applied."""

from typing import Any

import numpy as np

from minigcn.onnx.builder import Value


def build_label_output(probabilities: Value, header: dict[str, Any]) -> tuple[str, Value]:
    """Return the output's name and value.

    A file that takes columns gives text. Others give integers where `predict` does. A portable
    one has no strings, so it gives the index of a class that is not an integer.
    """
    g, classes, thresholds = probabilities.g, header["class_names"], header["thresholds"]
    takes_columns, count = "columns" in header, np.int64(len(classes))
    strings = np.array([*header.get("label_names", map(str, classes)), ""], object)
    cutoffs = np.asarray(0.5 if thresholds is None else thresholds, np.float32)
    if header["target"] != "classes":
        is_positive = probabilities > cutoffs
        if not takes_columns:
            return "label", is_positive.astype(np.int64)
        return "label", g.constant(strings)[g.Where(is_positive, np.arange(count), count)]
    probabilities = probabilities.reshape(-1, len(classes))  # OpenVINO's ArgMax needs a known rank
    ratios = probabilities if thresholds is None else probabilities / cutoffs
    indices = g.ArgMax(ratios, axis=1, keepdims=0)
    if takes_columns or not g.portable:  # CUDA has no IsNaN in this opset
        indices = g.Where(g.IsNaN(g.ReduceSum(probabilities, [1], keepdims=0)), count, indices)
    if not takes_columns and _are_integers(header, 2**31 if g.portable else 2**63):
        return "label", g.constant([*map(int, classes), -1])[indices]
    if g.portable and not takes_columns:
        return "label_index", indices
    return "label", g.constant(strings)[indices]


def _are_integers(header: dict[str, Any], limit: int) -> bool:
    classes = header["class_names"]
    are_numbers = header["class_dtype"].startswith(("bool", "int", "uint", "float"))
    return are_numbers and all(abs(label) < limit and label % 1 == 0 for label in classes)
