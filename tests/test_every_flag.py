"""Each flag of each command, for each task, has an effect or is refused.

The flags come from the parser, so a new one is tested without a change here.
"""

import contextlib
import io
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from minigcn.cli import main, running
from minigcn.cli.arguments import TASKS, build_parser
from minigcn.graph.graph import FIELDS
from minigcn.serving import server

PARSER = build_parser()
COMMAND_PARSERS = next(action for action in PARSER._actions if action.choices).choices
COMMANDS = [name for name, parser in COMMAND_PARSERS.items() if "--edges" in parser.format_help()]
# By `dest`, or else by `metavar`. Each table has a column "spare", and no file is "absent.csv".
VALUES = {
    **{"FILE": "absent.csv", "COL": "spare", "ID": "n2", "N": "5", "K": "1"},
    **{"PICTURE": "plot.svg", "encoding": "utf-16", "missing": "1", "time_budget": "0"},
    "label_delay": "inf",
    "host": "127.0.0.1.invalid",  # never bound, since `report_service` replaces the server
    "scheduler": "invalid://",  # refused before any connection
    **dict.fromkeys(["alpha", "dropout", "input_dropout", "weight_decay", "threshold"], "0.35"),
    "number": "id",  # "spare" is a number by default
    # Refused values, since valid ones would change nothing in so short a run.
    **dict.fromkeys(["n_jobs", "patience"], "0"),
    "folds": "2",
    "plot": "plot.bmp",  # drawing is slow, and test_cli.py covers it
}
# These flags permit input that is otherwise an error: (file, text, its replacement).
DEFECTS = {
    "drop_unknown_nodes": ("edges.csv", "\nn0,", "\nunknown,"),
    "one_sided": ("edges.csv", "source,target", "user,film"),
    "skip_bad_smiles": ("graphs.csv", ",CO,", ",C(O,"),
}
# A table of molecules with no graph features has no cell that these could change.
REDUNDANT_FOR_MOLECULES = "decimal", "date_order", "ignore"
REFUSED_TASKS = dict.fromkeys(["predict", "evaluate", "explain"], "embedding")
REFUSED_TASKS["similar"] = "edge", "graph", "molecules"


def write_tables(task):
    """Return the flags that name the tables."""
    rng, ids = np.random.default_rng(0), [f"n{index}" for index in range(40)]

    def write_table(name, row_count, **columns):
        columns["spare"] = rng.integers(1, 9, row_count)
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
        return {f"--{name}": f"{name}.csv"}

    labels = np.minimum(rng.permutation(40) % 4, 1 if "classification" in task else 3)
    if task == "molecules":
        smiles = ["C" * (1 + index // 2) + "ON"[index % 2] for index in range(40)]
        return write_table("graphs", 40, id=ids, smiles=smiles, y=labels) | {"--smiles": "smiles"}
    is_graph_level = task.startswith("graph")
    count = 80 if is_graph_level else 40
    node_ids = np.array([f"n{index}" for index in range(count)])
    sources = np.arange(0, 80, 2) if is_graph_level else np.arange(80) % 40
    targets = sources + 1 if is_graph_level else (sources + rng.integers(1, 15, 80)) % 40
    edges = {"source": node_ids[sources], "target": node_ids[targets]}
    edges |= {"weight": rng.integers(1, 5, len(sources))} if "classification" in task else {}
    nodes = {"id": node_ids, "age": rng.normal(size=count).round(2)}
    nodes["joined"] = [f"{13 + index % 15}/03/2020" for index in range(count)]
    if task.startswith("edge"):
        edges |= {"y": np.tile(labels, 2), "time": np.arange(19_000, 19_080).astype("M8[D]")}
    else:
        nodes |= {"graph": np.repeat(ids, 2)} if is_graph_level else {"y": labels}
    flags = write_table("edges", len(sources), **edges) | write_table("nodes", count, **nodes)
    Path("pairs.csv").write_text("source,target\nn0,n20\nn1,n21\n")
    return flags | (write_table("graphs", 40, id=ids, y=labels) if is_graph_level else {})


def get_base_flags(command, task, tables):
    is_graph_level = task == "molecules" or task.startswith("graph")
    fit_flags = {"--task": "graph-regression" if task == "molecules" else task}
    fit_flags |= {"--model": "gcn", "--hidden-dim": "4", "--max-epochs": "2"}
    fit_flags |= {"--label": "y"} if task not in ("link-prediction", "embedding") else {}
    pairs, subject = {"--pairs": "pairs.csv"}, {"--graph" if is_graph_level else "--node": "n1"}
    if task.startswith(("edge", "link")):
        subject = {"--pair": " ".join(pd.read_csv("edges.csv").iloc[-1, :2])}
    return {"--json": None} | {
        "fit": tables | fit_flags | {"--output": "out.npz"},
        "predict": tables | {"--output": "out.csv"},
        "evaluate": tables | (pairs if task == "link-prediction" else {}),
        "explain": tables | subject,
        "serve": {} if is_graph_level else tables,
        "export": {"--output": "out.onnx"},
    }.get(command, tables | {"--output": "out.csv"})


def report_service(load, host, port, on_ready, format_error):
    """Replaces `run_server`, and reports its address and its stored graph as the URL."""
    graph = (service := load()).graph
    fields = [getattr(graph, name) for name in FIELDS] if graph else []
    on_ready(str([host, port, service.describe(), *fields]))


def run_command(command, flags):
    """Return the exit status, and all that the command printed and wrote, without times."""
    arguments = " ".join(part for item in flags.items() for part in item if part).split()
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            status = main([command, *["model.npz"] * (command != "fit"), *arguments])
        except SystemExit as error:
            status = error.code
    if status or "--json" not in flags:
        return status, output.getvalue()
    content = Path(flags["--output"]).read_bytes() if "--output" in flags else None
    if command == "fit":  # the header holds each option, whether or not it was used
        with np.load(flags["--output"]) as arrays:
            content = [arrays[name].tobytes() for name in arrays if name != "minigcn"]
    return status, str(json.loads(output.getvalue()) | {"seconds": None}), content


def list_variants(actions, base):
    """Yield `base` with each flag and value of `actions`, until one of them has an effect."""
    for action in actions:
        for flag in action.option_strings:
            if action.nargs == 0 and flag in base:
                yield {name: value for name, value in base.items() if name != flag}
            elif action.nargs == 0:
                yield base | {flag: None}
            else:
                yield from [base | {flag: None}] * (action.nargs == "*")
                values = action.choices or [VALUES.get(action.dest) or VALUES[action.metavar]]
                yield from (base | {flag: value} for value in reversed(list(values)))


def has_effect(command, actions, base, expected):
    results = (run_command(command, flags) for flags in list_variants(actions, base))
    return any(result != expected for result in results)


@pytest.mark.parametrize("task", [*TASKS, "molecules"])
def test_each_flag_has_effect_or_is_refused(task, tmp_path, monkeypatch):
    if task == "molecules":
        pytest.importorskip("rdkit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(running, "build_parser", lambda: PARSER)
    monkeypatch.setattr(server, "run_server", report_service)
    tables, ignored = write_tables(task), []
    fit_flags = get_base_flags("fit", task, tables) | {"--output": "model.npz"}
    assert not (result := run_command("fit", fit_flags))[0], result
    for command in COMMANDS:
        base, actions_by_dest = get_base_flags(command, task, tables), defaultdict(list)
        if (expected := run_command(command, base))[0]:
            assert task.startswith(REFUSED_TASKS.get(command, ())), (command, expected)
            continue
        assert run_command(command, base) == expected
        for action in COMMAND_PARSERS[command]._actions:
            if action.option_strings and action.dest not in ("help", "output"):
                actions_by_dest[action.dest].append(action)
        for dest, actions in actions_by_dest.items():
            if task == "molecules" and dest in REDUNDANT_FOR_MOLECULES:
                continue
            is_used = has_effect(command, actions, base, expected)
            if not is_used and dest in DEFECTS and (path := Path(DEFECTS[dest][0])).exists():
                path.write_text((text := path.read_text()).replace(*DEFECTS[dest][1:]))
                is_used = has_effect(command, actions, base, run_command(command, base))
                path.write_text(text)
            ignored += [f"{command} {actions[0].option_strings[0]}"] * (not is_used)
    assert not ignored, ", ".join(ignored)
