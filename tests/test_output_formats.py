"""An output's suffix decides its format."""

import numpy as np
import pandas as pd
import pytest

import minigcn
from minigcn.cli import main


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = ["007", "=a", "b,c", "d", "e", "f"]
    pd.DataFrame({"source": ids[:-1], "target": ids[1:]}).to_csv("edges.csv", index=False)
    graph = minigcn.read_tables("edges.csv").graph
    model = minigcn.NodeClassifier(model="gcn", max_epochs=1).fit(graph, np.arange(6) % 2)
    model.save("m.npz")
    return model


@pytest.mark.parametrize("command", ["predict", "embed", "similar"])
def test_table_formats_hold_equal_rows(model, command):
    for name in "out.csv", "out.tsv", "out.PARQUET":
        assert main([command, "m.npz", "--edges", "edges.csv", "-o", name]) == 0
    expected, actual = pd.read_csv("out.csv"), pd.read_parquet("out.PARQUET")
    pd.testing.assert_frame_equal(pd.read_csv("out.tsv", sep="\t"), expected)
    assert {"007", "=a"} <= set(actual["id"])
    pd.testing.assert_frame_equal(
        actual, expected.replace("'=a", "=a"), check_dtype=False, atol=1e-6
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "fit -o out.csv",
        "fit -o out.onnx",
        "export absent.npz -o out.npz",
        "predict absent.npz -o out.xlsx",
        "embed absent.npz -o out.npz",
        "similar absent.npz -o out.csv.gz",
    ],
)
def test_command_refuses_suffix_before_reading_inputs(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*arguments.split(), "--edges", "absent.csv"]) == 1
    assert "the suffix decides the format" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model.bin", "model.npz.tmp", "model_0.01", "model.v2"])
def test_suffix_of_no_format_gets_the_default(model, name):
    model.save(name)
    for output in "out.csv", "out.txt", "out.tmp":
        assert main(["predict", name, "--edges", "edges.csv", "-o", output]) == 0
        pd.testing.assert_frame_equal(pd.read_csv(output), pd.read_csv("out.csv"))


def test_methods_refuse_suffix_of_another_format(model, tmp_path):
    with pytest.raises(ValueError, match=r"suffix \.npz"):
        model.save("out.pkl")
    with pytest.raises(ValueError, match=r"suffix \.onnx"):
        model.to_onnx("out.npz")
    assert not list(tmp_path.glob("out*"))
