"""Numeric labels such as 99999 that encode a missing value. export/rows.mjs has the port."""

import numpy as np

from minigcn.columns.column import Array

PLACEHOLDERS = np.r_[10.0 ** np.arange(5, 16) - 1, 1 - 10.0 ** np.arange(3, 16)]  # 999 is a price
MIN_OTHER_COUNT = 20  # fewer values cannot define a range
MIN_GAP_RATIO = 5  # of a placeholder's distance from the other values, to their range


def mask_placeholders(values: Array) -> Array:
    """Return the matrix of labels `values`, with NaN for each placeholder such as 99999."""
    return np.where(np.apply_along_axis(_find_placeholders, 0, values), np.nan, values)


def _find_placeholders(values: Array) -> Array:
    """The values such as 999999 that are far from all others, or are the only negative ones."""
    is_candidate = np.isin(values, PLACEHOLDERS)
    others = values[~is_candidate & ~np.isnan(values)]
    if len(others) < MIN_OTHER_COUNT or (low := others.min()) == (high := others.max()):
        return np.zeros(len(values), bool)
    margin = MIN_GAP_RATIO * (high - low)
    is_far = (values > high + margin) | (values < (0 if low >= 0 else low - margin))
    return np.asarray(is_candidate & is_far)
