"""Each command on the generated shop, for classification and regression."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import minigcn
from minigcn.cli import main
from minigcn.cli.arguments import build_parser
from minigcn.cli.serve import load_service

EXAMPLE = Path(__file__).parents[1] / "examples" / "make_shop.py"
INPUTS = "--database shop.sqlite --rows churn.csv"


@pytest.fixture(scope="module", params=["classification", "regression"])
def shop_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    runpy.run_path(EXAMPLE)["write_shop"](directory, 120)
    flags = f"--label churned --task node-{request.param} --model mlp --max-epochs 10 -o m.npz"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert main(f"fit {INPUTS} {flags}".split()) == 0
    return directory


@pytest.fixture
def run_command(shop_directory, monkeypatch, capsys):
    monkeypatch.chdir(shop_directory)

    def run(command):
        capsys.readouterr()
        status, output = main([*command.split(), "--json"]), capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run


def test_predict_keeps_the_rows_and_agrees_with_python_and_the_server(run_command):
    run_command(f"predict m.npz {INPUTS} -o out.csv")
    rows, output = pd.read_csv("churn.csv"), pd.read_csv("out.csv")
    assert output.iloc[:, :2].equals(rows.iloc[:, :2])
    model = minigcn.load("m.npz")
    graph = minigcn.read_database("shop.sqlite", "churn.csv", like=model).graph
    expected = model.predict(graph) if model.is_regression else model.predict_proba(graph)[:, 1]
    np.testing.assert_allclose(output.iloc[:, -1], expected, atol=1e-5)

    service = load_service(build_parser().parse_args(["serve", "m.npz", "--database=shop.sqlite"]))
    request = [rows.iloc[7, :2].to_dict(), {"customer_id": 3}, {"customer_id": "unknown"}]
    first, *others = service.predict({"rows": request})
    actual = first.get("prediction") or first["probabilities"]["1"]
    assert actual == pytest.approx(expected[7], abs=1e-5)
    assert [row["customer_id"] for row in others] == ["3", "unknown"]
    with pytest.raises(ValueError, match="no column 'customer_id'"):
        service.predict({"rows": [{"id": 3}]})


def test_exported_file_predicts_the_same(run_command):
    pytest.importorskip("onnxruntime")
    assert "Leave out --input columns" in run_command("export m.npz --input columns -o m.onnx")
    run_command("export m.npz -o m.onnx")
    for suffix in "npz", "onnx":
        run_command(f"predict m.{suffix} --database shop.sqlite --rows new.csv -o {suffix}.csv")
    np.testing.assert_allclose(pd.read_csv("onnx.csv"), pd.read_csv("npz.csv"), atol=1e-5)


def test_evaluate_explain_and_warm_start(run_command):
    scores = run_command(f"evaluate m.npz {INPUTS}")["scores"]
    assert scores["test"].get("auc", 0) > 0.7 or scores["test"]["r2"] > 0
    report = run_command(f"explain m.npz {INPUTS} --node 7 --top 99")
    assert report["node"].startswith("7 at 2024")
    assert any("of orders by customer_id in the last" in name for name, _ in report["features"])
    assert run_command(f"fit {INPUTS} --warm-start m.npz -o new.npz")["wrote"] == ["new.npz"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict m.npz --rows new.csv -o out.csv", "Pass them with --database"),
        ("predict m.npz --database shop.sqlite -o out.csv", "Pass --rows"),
        (
            "predict m.npz --database churn.csv --rows new.csv -o out.csv",
            "cannot be read as SQLite",
        ),
        (f"predict m.npz {INPUTS} --edges new.csv -o out.csv", "--edges has no effect"),
        (f"predict m.npz {INPUTS} -o churn.csv", "is also an input"),
        (f"fit {INPUTS} --task link-prediction -o new.npz", "node-classification or"),
    ],
)
def test_invalid_flags_are_refused(run_command, command, message):
    assert message in run_command(command)
