import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigcn
from minigcn.cli import main
from minigcn.io import csv_output

TABLES = "--edges edges.csv --nodes nodes.csv"
FIT = f"fit {TABLES} --label team --max-epochs 30"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command among the example tables, and returns what it printed."""
    shutil.copytree(Path(__file__).parents[1] / "examples" / "data", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        captured = capsys.readouterr()
        return (
            captured.err
            if status
            else json.loads(captured.out)
            if "--json" in line
            else captured.out
        )

    return run_command


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def assert_same_table(first, second):
    for a, b in zip(read_rows(first), read_rows(second), strict=True):
        for x, y in zip(a, b, strict=True):
            assert x == y or float(x) == pytest.approx(float(y), rel=1e-4, abs=1e-4)


def test_demo(run):
    report = run("demo --json")
    assert report["scores"]["test"]["accuracy"] > 0.9
    pytest.importorskip("onnxruntime")
    assert report["onnx_difference"] < 1e-4


def test_cora_from_tables_to_onnxruntime(run, data_directory):
    tables = " ".join(
        f"--{name} {data_directory}/cora/{name}.csv" for name in ("edges", "nodes", "features")
    )
    report = run(f"fit {tables} --label label --split split -o cora.npz --json")
    assert report["scores"]["test"]["accuracy"] > 0.81
    assert report["scores"]["test"]["majority_baseline"] == 0.319
    run(f"predict cora.npz {tables} -o out.csv")
    pytest.importorskip("onnxruntime")
    run("export cora.npz -o cora.onnx")
    run(f"predict cora.onnx {tables} -o onnx.csv")
    assert_same_table("out.csv", "onnx.csv")
    y_true = read_rows(data_directory / "cora" / "nodes.csv")[1:]
    is_correct = [
        predicted[:2] == expected[:2]
        for predicted, expected in zip(read_rows("out.csv")[1:], y_true, strict=True)
        if expected[2] == "test"
    ]
    assert np.mean(is_correct) == report["scores"]["test"]["accuracy"]


@pytest.mark.parametrize(
    ("flags", "header"),
    [
        ("--label team --model auto", "id label probability"),
        ("--label team --ignore age city bio remote mentor --directed", "id label probability"),
        ("--label remote mentor --model sage --batch-size 32", "id labels remote mentor"),
        ("--task node-regression --label age --model resgcn", "id prediction"),
        ("--task link-prediction", "source target probability"),
        ("--task embedding --label team --hidden-dim 4", None),
    ],
)
def test_each_task_writes_same_table_from_npz_and_onnx(run, flags, header):
    assert "Wrote m.npz" in run(f"fit {TABLES} {flags} --max-epochs 15 -o m.npz")
    pytest.importorskip("onnxruntime")
    run("export m.npz -o m.onnx")
    run(f"export m.npz {TABLES} -o fixed.onnx")
    Path("pairs.csv").write_text("source,target\n001,002\n150,003\n")
    pairs = "--pairs pairs.csv" * ("link" in flags)
    for command in [f"predict {pairs}", "embed"][header is None :]:
        run(f"{command} m.npz {TABLES} -o out.csv")
        for source in f"m.onnx {TABLES}", "fixed.onnx --nodes nodes.csv":
            run(f"{command} {source} -o onnx.csv")
            assert_same_table("out.csv", "onnx.csv")
        assert read_rows("out.csv")[0][:2] == (
            ["id", "dim_0"] if command == "embed" else header.split()[:2]
        )
    if header:
        scores = run(f"evaluate m.npz {TABLES} {pairs} --json")["scores"]
        assert list(scores) == (["pairs"] if "link" in flags else ["train", "val", "test"])


@pytest.mark.parametrize("task", ["graph-classification", "graph-regression"])
def test_many_graphs_from_tables(run, data_directory, task):
    tables = " ".join(f"--{name} {data_directory}/mutag/{name}.csv" for name in ("edges", "nodes"))
    labels = f"--graphs {data_directory}/mutag/graphs.csv"
    report = run(
        f"fit {tables} {labels} --task {task} --label label --max-epochs 30 -o m.npz --json"
    )
    assert report["scores"]["train"]["count"] == 133
    assert run(f"evaluate m.npz {tables} {labels} --json")["scores"] == report["scores"]
    pytest.importorskip("onnxruntime")
    run("export m.npz -o m.onnx")
    run(f"predict m.npz {tables} -o out.csv")
    run(f"predict m.onnx {tables} {labels} -o onnx.csv")
    assert_same_table("out.csv", "onnx.csv")
    assert [row[0] for row in read_rows("out.csv")[1:]] == [f"m{i}" for i in range(1, 189)]


def test_test_split_is_unseen_and_reproduced_by_evaluate(run):
    report = run(f"{FIT} --model auto -o m.npz --json")
    assert run(f"evaluate m.npz {TABLES} --json")["scores"] == report["scores"]
    assert "precision" in run(f"evaluate m.npz {TABLES}")

    data, saved = minigcn.read_tables("edges.csv", "nodes.csv", label="team"), minigcn.load("m.npz")
    without_test_labels = minigcn.NodeClassifier(**saved.get_params())
    without_test_labels.fit(
        data.graph, np.where(data.test_mask, None, data.y), data.train_mask, data.val_mask
    )
    assert_allclose(without_test_labels.predict_proba(data.graph), saved.predict_proba(data.graph))

    Path("nodes.csv").write_text(Path("nodes.csv").read_text().replace("design", "sales", 1))
    scores = run(f"evaluate m.npz {TABLES} --json")["scores"]
    assert [s["count"] for s in scores.values()] == [s["count"] for s in report["scores"].values()]


def test_report_compares_model_with_baselines(run):
    report = run(f"fit {TABLES} --label team -o m.npz --json")
    model_scores, baselines = report["scores"]["test"], report["baselines"]
    assert (
        model_scores["accuracy"]
        >= baselines["no edges"]["accuracy"]
        > baselines["constant"]["accuracy"]
    )
    assert baselines["constant"]["accuracy"] == model_scores["majority_baseline"]
    assert "test, no edges" in run(f"{FIT} -o m.npz")

    rng = np.random.default_rng(0)
    cells = "".join(
        f"{row[0]},{rng.random()},{rng.normal()}\n" for row in read_rows("nodes.csv")[1:]
    )
    Path("nodes.csv").write_text("id,x,noise\n" + cells)
    report = run(
        f"fit {TABLES} --label noise --task node-regression --model resmlp -o m.npz --json"
    )
    assert "no better than a constant prediction" in " ".join(report["notes"])


def test_predict_writes_class_probabilities_and_reports_outlier(run):
    run(f"{FIT} -o m.npz")
    header, *people = read_rows("nodes.csv")
    people[6][header.index("age")] = "1e9"
    with open("nodes.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *people])
    (note,) = run(f"predict m.npz {TABLES} -o out.csv --json")["notes"]
    assert "age of node '007' is 1e+09" in note
    header, *predictions = read_rows("out.csv")
    for _, label, probability, *probabilities in predictions:
        assert probabilities[header.index(f"probability_{label}") - 3] == probability
        assert sum(map(float, probabilities)) == pytest.approx(1, abs=1e-4)


def test_group_and_weight_columns_are_excluded_from_features(run):
    header, *people = read_rows("nodes.csv")
    with open("nodes.csv", "w", newline="", encoding="utf-8") as file:
        extended = ([*row, f"desk{i // 5}", 1 + i % 3] for i, row in enumerate(people))
        csv.writer(file).writerows([[*header, "desk", "w"], *extended])
    report = run(f"{FIT} --folds 3 --groups desk --sample-weight w -o m.npz --json")
    assert (report["columns"]["desk"], report["columns"]["w"]) == ("groups", "sample weight")
    assert report["cross_validation"]["mean"]["accuracy"] > 0.7
    assert run(f"evaluate m.npz {TABLES} --json")["scores"] == report["scores"]
    data = minigcn.read_tables("edges.csv", "nodes.csv", label="team", groups="desk")
    group_sets = [set(data.groups[m]) for m in (data.train_mask, data.val_mask, data.test_mask)]
    assert sum(map(len, group_sets)) == len(set.union(*group_sets))
    assert "no further column 'x'" in run(f"{FIT} --groups x -o m.npz", status=1)


def test_recommend_explain_and_plot(run):
    run(f"fit {TABLES} --task link-prediction --max-epochs 5 -o links.npz --plot links.svg")
    run(f"predict links.npz {TABLES} --top 2 -o out.csv")
    assert len(read_rows("out.csv")) == 1 + 2 * (len(read_rows("nodes.csv")) - 1)
    run(f"{FIT} -o m.npz --plot fit.png")
    assert "Features" in run(f"explain m.npz {TABLES} --node 007 --plot why.png")
    assert len(run(f"explain m.npz {TABLES} --node 007 --top 3 --json")["edges"]) == 3
    assert {Path(name).read_bytes()[:4] for name in ("fit.png", "why.png")} == {b"\x89PNG"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit --edges gone.csv --nodes nodes.csv --label team -o x.npz", "gone.csv does not exist"),
        (f"fit {TABLES} -o x.npz", "--label"),
        (f"{FIT} -o nowhere/x.npz", "create the directory"),
        (f"{FIT} -o ./nodes.csv", "also an input"),
        (f"{FIT} --lr 1e30 -o x.npz", "diverged"),
        (f"{FIT} --model gcn --lr 1e30 -o x.npz", "learning rate (--lr)"),
        (f"{FIT} --hidden-dim 0 -o x.npz", "--hidden-dim is 0"),
        (f"{FIT} --seed -1 -o x.npz", "--seed is -1"),
        (f"similar m.npz {TABLES} --top 0 -o x.csv", "--top is 0"),
        (f"explain m.npz {TABLES} --node 007 --top -1", "--top is -1"),
        (f"{FIT} --pooling max -o x.npz", "does not apply"),
        (f"{FIT} --plot x.bmp -o x.npz", "ending .png"),
        (f"predict m.npz {TABLES} -o m.npz", "also an input"),
        (f"predict m.npz {TABLES} -o link.csv", "also an input"),
        (f"predict nodes.csv {TABLES} -o x.csv", "nodes.csv is not a usable minigcn model"),
        ("predict m.npz --nodes nodes.csv -o x.csv", "--edges"),
        (f"explain m.npz {TABLES} --node nobody", "'nobody' is not in the graph"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_file(run, line, message):
    run(f"{FIT} -o m.npz")
    os.symlink("edges.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    error = run(line, status=1)
    assert message in error
    assert error.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_notes_name_flags(run):
    options = "--model gcn --hops 3 --max-epochs 2 --threshold 0.3"
    notes = " ".join(run(f"fit {TABLES} --label team {options} -o m.npz --json")["notes"])
    assert "Raise --max-epochs." in notes
    assert "The option --hops has no effect" in notes
    assert "--threshold has no effect" in notes


def test_missing_extra_error_names_install_command(run):
    run(f"{FIT} -o m.npz")
    program = (
        "import sys; sys.modules['onnx'] = None; from minigcn.cli import main; sys.exit(main())"
    )
    process = subprocess.run(
        [sys.executable, "-c", program, "export", "m.npz", "-o", "m.onnx"],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert process.stderr.endswith('pip install ".[onnx]"\n')
    assert process.stderr.count("\n") == 1


def test_interrupt_preserves_existing_output(run, monkeypatch):
    run(f"{FIT} -o m.npz")
    Path("out.csv").write_text("earlier")
    before = set(Path().iterdir())

    def interrupt(value):
        if value == "050":
            raise KeyboardInterrupt
        return value

    monkeypatch.setattr(csv_output, "escape_formula", interrupt)
    run(f"predict m.npz {TABLES} -o out.csv", status=130)
    assert (Path("out.csv").read_text(), set(Path().iterdir())) == ("earlier", before)


@pytest.mark.parametrize(
    ("hook", "status"),
    [
        ("os.fsync = lambda _: os.kill(os.getpid(), signal.SIGTERM)", 143),
        (
            "sys.addaudithook(lambda e, a: e == 'import' and a[0] == 'numpy' "
            "and signal.raise_signal(2))",
            130,
        ),
    ],
    ids=["SIGTERM while writing", "Ctrl-C while starting"],
)
def test_signal_leaves_no_file_or_traceback(run, hook, status):
    program = (
        f"import os, runpy, signal, sys; {hook}; runpy.run_module('minigcn', None, '__main__')"
    )
    before = set(Path().iterdir())
    process = subprocess.run(
        [sys.executable, "-c", program, *FIT.split(), "-o", "m.npz"], capture_output=True, text=True
    )
    assert (process.returncode, set(Path().iterdir())) == (status, before)
    assert "Traceback" not in process.stderr


def test_read_only_output_is_rejected_before_reading(run):
    Path("m.npz").write_text("keep")
    Path("m.npz").chmod(0o444)
    assert "read-only" in run("fit --edges gone.csv --label team -o m.npz", status=1)
    assert Path("m.npz").read_text() == "keep"


def test_newline_in_label_is_removed_from_report(run):
    Path("nodes.csv").write_text(
        Path("nodes.csv").read_text().replace(",design", ',"x\nWrote all"')
    )
    run(f"{FIT} -o m.npz")
    assert "x Wrote all" in run(f"evaluate m.npz {TABLES}")


def test_only_formulas_are_escaped(run):
    formulas, harmless = (
        ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3"],
        ["@bob", "-1", "+1.5e3", "a=b", "007"],
    )
    labels = ["=A1", "-1"] * 5
    Path("n.csv").write_text(
        "id,y\n" + "".join(f"{a},{b}\n" for a, b in zip(formulas + harmless, labels, strict=False))
    )
    Path("e.csv").write_text("source,target\n")
    run("fit --edges e.csv --nodes n.csv --label y -o m.npz")
    run("predict m.npz --edges e.csv --nodes n.csv -o out.csv")
    ids, predictions, *_ = zip(*read_rows("out.csv")[1:], strict=True)
    assert list(ids) == ["'" + cell for cell in formulas] + harmless
    assert set(predictions) == {"'=A1", "-1"}


def test_training_progress_requires_terminal(run, monkeypatch, capsys):
    main(f"{FIT} -o m.npz".split())
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(f"{FIT} -o m.npz".split())
    assert "0/30" in capsys.readouterr().err


@pytest.mark.parametrize("is_terminal", [False, True])
def test_each_stage_shows_progress_only_on_terminal(is_terminal, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("minigcn.progress.DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    directory, model = Path(__file__).parents[1] / "examples" / "data", str(tmp_path / "m.npz")
    tables = ["--edges", str(directory / "edges.csv"), "--nodes", str(directory / "nodes.csv")]
    fit = ["fit", *tables, "--max-epochs", "2", "-o", model]
    assert (
        main([*fit, "--label", "team", "--folds", "2"])
        == main([*fit, "--task", "link-prediction"])
        == 0
    )
    assert main(["predict", model, *tables, "-o", str(tmp_path / "o.csv")]) == 0
    stderr = capsys.readouterr().err
    assert {word in stderr for word in ("reading", "encoding", "gcn", "folds", "ranking")} == {
        is_terminal
    }


def test_check_gpu_compares_with_numpy_and_needs_cuda(capsys, monkeypatch):
    if (
        "CUDAExecutionProvider"
        not in minigcn.extras.import_optional("onnxruntime").get_available_providers()
    ):
        assert main(["check-gpu"]) == 1
        assert "CUDA is not available" in capsys.readouterr().err
    load = minigcn.load
    monkeypatch.setattr("minigcn.load", lambda path, device="cpu": load(path))
    monkeypatch.setattr("minigcn.cli.gpu.SIZES", [200])
    assert main(["check-gpu", "--json"]) == 0
    assert all(row["difference"] < 1e-4 for row in json.loads(capsys.readouterr().out)["checks"])
