"""The command line for labels on edges."""

import csv
import json

import numpy as np
import pytest

import minigcn
from minigcn.cli import main

FAST = "--model mlp --hidden-dim 8 --max-epochs 2"


def write_rows(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Write 200 daily payments, and return a function from a command to its report or error."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [["payer", "payee", "paid_at", "amount", "fraud"]] + [
        [f"a{a}", f"a{b}", f"{np.datetime64(19_723 + day, 'D')}T09:00+01:00", day % 7, int(b < 5)]
        for day, (a, b) in enumerate(rng.integers(15, size=(200, 2)))
    ]
    write_rows("history.csv", rows)
    write_rows("old.csv", rows[:151])
    write_rows("last.csv", rows[:1] + rows[-30:])

    def run_command(command):
        status, output = main([*command.split(), "--json"]), capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run_command


def test_fit_reports_time_delay_and_baselines(run):
    report = run(
        f"fit --edges history.csv --label fraud --label-delay 3d --folds 2 {FAST} -o m.npz"
    )
    notes = " ".join(report["notes"])
    assert "'paid_at': validation from 2024-05-20 08:00, and test from 2024-06-19 08:00" in notes
    assert "known 3d after its time" in notes
    assert list(report["baselines"]) == ["constant", "no earlier labels", "no edges"]
    assert [fold["count"] for fold in report["cross_validation"]["folds"]] == [66, 67]
    assert isinstance(minigcn.load("m.npz"), minigcn.EdgeClassifier)
    assert run("evaluate m.npz --edges history.csv")["scores"] == report["scores"]
    held_out = run("evaluate m.npz --edges history.csv --pairs last.csv")["scores"]["labelled"]
    assert held_out["log_loss"] == pytest.approx(report["scores"]["test"]["log_loss"])


def test_predict_writes_keys_time_and_prediction_of_each_pair(run):
    report = run(f"fit --edges old.csv --task edge-regression --label fraud {FAST} -o m.npz")
    pairs = [["a9", "a1", "2024-08-01T10:00+02:00", "6"], ["new", "a2", "", "4"]]
    write_rows("new.csv", [["payer", "payee", "paid_at", "amount"], *pairs])
    run("predict m.npz --edges history.csv --pairs new.csv -o out.csv")
    header, *rows = read_rows("out.csv")
    assert header == ["payer", "payee", "paid_at", "prediction"]
    assert [row[:3] for row in rows] == [pair[:3] for pair in pairs]
    model = minigcn.load("m.npz")
    history, new = (minigcn.read_tables(f"{n}.csv", like=model).graph for n in ("history", "new"))
    expected = model.predict(history, new)
    np.testing.assert_allclose([float(row[3]) for row in rows], expected, atol=1e-5)
    assert (model.predict(history.replace(edge_label=None), new) != expected).all()
    unseen_count = report["scores"]["test"]["count"] + 50
    assert run("evaluate m.npz --edges history.csv")["scores"]["test"]["count"] == unseen_count

    why = run("explain m.npz --edges history.csv --pairs new.csv --pair a9 a1 --top 200")
    assert why["value"] == pytest.approx(expected[0], abs=1e-5)
    assert {"amount", "mean fraud of target's incoming labels"} <= dict(why["features"]).keys()
    pytest.importorskip("onnxruntime")
    run("export m.npz -o m.onnx")
    run("predict m.onnx --edges history.csv --pairs new.csv -o out.csv")
    np.testing.assert_allclose([float(r[3]) for r in read_rows("out.csv")[1:]], expected, atol=1e-4)


def test_errors_name_flag_that_fixes_them(run):
    fit = f"fit --edges history.csv --label fraud {FAST} -o m.npz"
    assert "--task edge-regression" in run(f"{fit} --task node-regression")
    assert "--label-delay is '14'" in run(f"{fit} --task edge-classification --label-delay 14")
    assert "--label-delay needs a time" in run(f"{fit} --no-time --label-delay 1")
    run(fit)
    write_rows("untimed.csv", [["payer", "payee", "amount"], ["a1", "a2", "3"]])
    assert "--time" in run("predict m.npz --edges untimed.csv -o out.csv")
    assert "--pairs" in run("explain m.npz --edges history.csv --pair a1 nobody")
    assert "Leave out --edges" in run("export m.npz --edges history.csv -o m.onnx")
