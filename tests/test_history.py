"""As-of aggregates, against a loop over the events."""

from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, strategies as st

from minigcn.history import aggregates
from minigcn.history.aggregates import EventIndex, Windows, sort_events, standardize_values
from minigcn.history.durations import choose_durations, normalize_duration, parse_duration

WINDOWS = Windows(durations=(1, 3.5), last_counts=(1, 3))
KEYS = st.sampled_from([0, 1, 2, 2**53])
VALUES = st.sampled_from([-2.5, 0, 1, 64, np.nan])
EVENTS = st.lists(st.tuples(KEYS, st.sampled_from([-np.inf, *range(8), np.inf]), VALUES))
QUERIES = st.lists(st.tuples(KEYS, st.integers(-1, 9)), min_size=1)


def aggregate_by_loop(events, key, time, prior_count):
    past = sorted((e for e in events if e[0] == key and e[1] < time), key=lambda e: e[1])
    windows = [past, *([e for e in past if e[1] >= time - d] for d in WINDOWS.durations)]
    counts = list(map(len, windows))
    windows += [past[-count:] for count in WINDOWS.last_counts]
    values = [[e[2] for e in window if not np.isnan(e[2])] for window in windows]
    means = [[sum(v) / (len(v) + prior_count) if v else 0] for v in values]
    return counts, [time - past[0][1], time - past[-1][1]] if past else [np.nan] * 2, means


@given(EVENTS, QUERIES, st.sampled_from([0, 1]), st.sampled_from([2, 1000]))
def test_aggregates_match_loop(events, queries, prior_count, block_size):
    keys, times, values = np.array(events, float).reshape(-1, 3).T
    query_keys, query_times = np.array(queries, float).T
    index, query = EventIndex(keys.astype(int), times), (query_keys.astype(int), query_times)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(aggregates, "BLOCK_SIZE", block_size)
        result = index.aggregate(values[:, None], *query, WINDOWS, prior_count)
        query_rows, event_rows = index.find_last_events(*query, 2)
    np.testing.assert_array_equal(index.count_events(*query), result.counts[:, 0])
    for row, (key, time) in enumerate(queries):
        for actual, expected in zip(
            result, aggregate_by_loop(events, key, time, prior_count), strict=True
        ):
            np.testing.assert_allclose(actual[row], expected, rtol=1e-6)
        past = sorted(np.flatnonzero((keys == key) & (times < time)), key=times.__getitem__)
        assert event_rows[query_rows == row].tolist() == past[-2:]


def test_huge_later_value_changes_no_other_mean():
    rng = np.random.default_rng(0)
    keys, times, values = rng.integers(5, size=200), np.arange(200.0), rng.normal(size=(200, 1))
    index, means = EventIndex(keys, times), []
    for later_value in (0, 1e30):
        values[100:] = later_value
        standard = standardize_values(values, 0.1, 0.7)
        means.append(index.aggregate(standard, keys[:100], times[:100], WINDOWS).means)
    np.testing.assert_array_equal(*means)


def test_sort_events_accepts_keys_that_overflow_when_packed():
    rng = np.random.default_rng(0)
    keys, times = rng.integers(2**53 - 9, 2**53, size=3000), rng.integers(5, size=3000) / 2
    np.testing.assert_array_equal(sort_events(keys, times), np.lexsort([times, keys]))


@pytest.mark.parametrize(
    "value", ["14d", "2 weeks", "336H", timedelta(days=14), np.timedelta64(14, "D")]
)
def test_duration_is_parsed_to_seconds(value):
    assert parse_duration(normalize_duration(value), True, "label_delay") == 14 * 86_400


@pytest.mark.parametrize(
    ("value", "has_dates"), [(14, True), ("3m", True), ("14d", False), (-1, False), (None, True)]
)
def test_duration_without_clear_unit_is_rejected(value, has_dates):
    with pytest.raises(ValueError, match="label_delay is"):
        parse_duration(value, has_dates, "label_delay")


def test_windows_fit_resolution_and_span():
    assert choose_durations(np.arange(200.0) * 86_400, True) == (86_400, 7 * 86_400, 30 * 86_400)
    assert choose_durations(np.arange(1000.0), False) == (3, 20, 100)
    assert choose_durations(np.ones(5), False) == ()
