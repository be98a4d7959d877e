"""Databases as other tools write them: coarse or numeric dates, extra files and repeated keys."""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest

import minigcn


@pytest.fixture
def forum():
    rng = np.random.default_rng(0)
    dates = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(360, size=80), "D")
    tables = {
        "users": {"user_id": range(10), "age": rng.random(10)},
        "posts": {"user_id": rng.integers(10, size=80), "posted": dates, "score": rng.random(80)},
    }
    rows = {"user_id": np.arange(40) % 10, "time": dates[:40], "y": rng.integers(2, size=40)}
    return {name: pd.DataFrame(table) for name, table in tables.items()}, pd.DataFrame(rows)


def fit_model(database, rows):
    data = minigcn.read_database(database, rows, label="y")
    model = minigcn.NodeClassifier(model="mlp", max_epochs=1)
    return model.fit(data.graph, data.y, data.train_mask, data.val_mask)


def read_with_suggested_schema(tables, rows):
    """Paste the first line of each error into the schema, and return the notes."""
    sections = {}
    for _ in range(8):
        text = "".join(f"{header}\n{lines}" for header, lines in sections.items())
        schema = tomllib.loads(text)
        try:
            return "\n".join(minigcn.read_database(tables, rows, label="y", schema=schema).notes)
        except ValueError as error:
            header, line = re.search(r"under (\[.*?\]), add `(.*?)`", str(error)).groups()
            sections[header] = f"{sections.get(header, '')}{line}\n"
    pytest.fail(f"The errors continue with the schema {text!r}.")


@pytest.mark.parametrize(("frequency", "period"), [("M", "2023-06"), ("Q", "2023Q2")])
def test_month_or_quarter_counts_from_its_end(forum, frequency, period):
    tables, rows = forum
    tables["posts"]["posted"] = tables["posts"]["posted"].dt.to_period(frequency).astype(str)
    model = fit_model(tables, rows)
    new_rows = pd.DataFrame({"user_id": 1, "time": ["2023-06-30 23:59", "2023-07-01 00:00"]})
    expected = minigcn.read_database(tables, new_rows, like=model).graph.x
    tables["posts"].loc[80] = [1, period, 0.5]
    actual = minigcn.read_database(tables, new_rows, like=model).graph.x
    np.testing.assert_array_equal(actual[0], expected[0])
    assert not np.array_equal(actual[1], expected[1])


@pytest.mark.parametrize(
    ("first", "step"), [(2022, 1), (202303, 1), (44927, 100), (2459945.5, 100)]
)
def test_numeric_dates_under_any_name_are_refused(forum, first, step):
    tables, rows = forum
    tables["posts"]["posted"] = first + np.arange(80) % 3 * step
    with pytest.raises(ValueError, match="'posted': this may be the table's time"):
        minigcn.read_database(tables, rows, label="y")
    assert "posts: 80 rows; no time" in read_with_suggested_schema(tables, rows)


def test_years_before_all_rows_are_accepted(forum):
    tables, rows = forum
    tables["posts"]["posted"] = 2000 + np.arange(80) % 3
    minigcn.read_database(tables, rows, label="y")


def test_suggested_line_resolves_a_duplicate_primary_key(forum):
    tables, rows = forum
    tables["users"] = tables["users"].iloc[[0, *range(10)]]
    assert "users: 11 rows" in read_with_suggested_schema(tables, rows)


def test_suggested_lines_resolve_two_ambiguous_keys_of_one_table(forum):
    tables, rows = forum
    for name, key in {"a": "code", "b": "code", "c": "tag", "d": "tag"}.items():
        tables[name] = pd.DataFrame({key: ["x", "y"], "size": [1.5, 2.5]})
        tables["posts"][key] = ["x", "y"] * 40
    assert "code -> a; tag -> c" in read_with_suggested_schema(tables, rows)


def test_primary_key_is_not_suggested_as_a_reference_to_itself(forum):
    tables, rows = forum
    tables["people"] = tables["staff"] = tables.pop("users")
    notes = read_with_suggested_schema(tables, rows)
    assert re.search(r"people: 10 rows;.* user_id -> staff\.", notes)


def test_unrelated_files_are_not_required(forum, tmp_path):
    tables, rows = forum
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "README.txt").write_text("Notes\nfirst, second, third\n")
    (tmp_path / "settings.csv").write_text("")
    with pytest.raises(ValueError, match=r"settings\.csv is empty.*ignore='settings'"):
        fit_model(tmp_path, rows)
    (tmp_path / "settings.csv").write_text("option,value\nwidth,1\nheight,2\n")
    model = fit_model(tmp_path, rows)
    expected = minigcn.read_database(tmp_path, rows, like=model).graph.x
    (tmp_path / "settings.csv").unlink()
    actual = minigcn.read_database(tmp_path, rows, like=model).graph.x
    np.testing.assert_array_equal(actual, expected)
