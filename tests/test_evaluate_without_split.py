"""`minigcn evaluate` shows no test score where it cannot identify the training rows."""

import numpy as np
import pytest

from minigcn.cli import main


def test_changed_table_is_scored_as_all_labelled_rows(tmp_path, capsys, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).random(60)
    rows = ["id,size,y", *(f"n{row},{size},{row % 2}" for row, size in enumerate(values))]
    (tmp_path / "old.csv").write_text("\n".join(rows[:50]))
    (tmp_path / "new.csv").write_text("\n".join(rows))
    (tmp_path / "edges.csv").write_text("source,target\nn0,n1\n")

    def run_command(command):
        assert main(command.split()) == 0
        return capsys.readouterr().out

    run_command("fit --edges edges.csv --nodes old.csv --label y --max-epochs 1 -o m.npz")
    run_command("export m.npz -o m.onnx")
    assert "Classes (test)" in run_command("evaluate m.onnx --edges edges.csv --nodes old.csv")
    output = run_command("evaluate m.onnx --edges edges.csv --nodes new.csv")
    assert output.count("all labelled rows") == 2
    assert "test" not in output
