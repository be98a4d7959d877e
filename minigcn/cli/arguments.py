"""The commands and their flags."""

import argparse
from typing import Any

import minigcn
from minigcn.cli.parser import Parser
from minigcn.estimators import ESTIMATORS
from minigcn.estimators.option_docs import describe_options
from minigcn.training.specs import MODEL_SPECS
from minigcn.version import __version__

TASKS = {task: estimator for estimator, (_, task) in ESTIMATORS.items()}
# Each is the estimator's option of that name.
MODEL_OPTIONS: dict[str, dict[str, Any]] = {
    "model": {"choices": ["auto", *MODEL_SPECS]},
    **{
        name: {"type": kind, "metavar": "N"}
        for kind, names in (
            (int, "hidden_dim num_layers hops heads max_epochs patience batch_size n_jobs"),
            (float, "alpha dropout input_dropout lr weight_decay threshold time_budget"),
        )
        for name in names.split()
    },
    "node_vectors": {"action": argparse.BooleanOptionalAction},
    "class_weight": {"choices": ["auto", "balanced", "none"]},
    "estimate": {"choices": ["auto", "typical", "mean"]},
    "label_delay": {"metavar": "DURATION"},
    "pooling": {"choices": ["sum", "mean", "max", "both"]},
    "loss": {"choices": ["pairs", "ranking"]},
    "allow_repeats": {"action": "store_true", "default": None},
}
EXAMPLES = """examples:
  minigcn fit --edges edges.csv --nodes people.csv --label team -o teams.npz
  minigcn fit --graphs molecules.csv --smiles smiles --label toxic -o toxic.npz
  minigcn fit --edges payments.csv --task edge-classification --label fraud -o fraud.npz
  minigcn fit --database shop.sqlite --rows churn.csv --label churned -o churn.npz
  minigcn fit --edges ratings.csv --two-sided --task link-prediction -o films.npz"""


class _HelpFormatter(argparse.RawDescriptionHelpFormatter):
    """A model's option is described in one place, which is read only if help is asked for."""

    def add_argument(self, action: argparse.Action) -> None:
        if action.dest in MODEL_OPTIONS:
            texts = (describe_options(getattr(minigcn, name)) for name in TASKS.values())
            action.help = next(text[action.dest] for text in texts if action.dest in text)
        super().add_argument(action)


def build_parser() -> argparse.ArgumentParser:
    root = Parser("minigcn", description="Graph convolutional networks, from tables to ONNX.")
    root.add_argument("--version", action="version", version=f"minigcn {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        name: str, summary: str, model: str | None = None, output: str | None = None
    ) -> Any:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add = subparser.add_argument
        if model:
            add("model_file", metavar="MODEL", help=f"the model, as {model}")
        if model and "onnx" in model:
            add("--device", choices=["cpu", "cuda"], default="cpu", help="where the model runs")
        if output:
            add(
                "-o",
                "--output",
                required=True,
                metavar=output,
                help="the file to write; its suffix decides the format",
            )
        add("--json", action="store_true", help="print the report as JSON")
        if name not in ("demo", "check-gpu"):
            _add_tables(subparser)
        return subparser

    add_command("demo", "Train on Zachary's karate club, export to ONNX and compare the two.")
    _add_fit(add_command("fit", "Train a model on tables.", output="MODEL.npz"))

    any_format, top = ".npz or .onnx", {"type": int, "default": 10, "metavar": "K"}
    predict, embed, similar = (
        add_command(name, f"Write {content} as a table.", any_format, "OUT.csv").add_argument
        for name, content in [
            ("predict", "a model's predictions"),
            ("embed", "a vector for each node or graph"),
            ("similar", "each node's nearest others by embedding, and their cosines,"),
        ]
    )
    predict("--pairs", metavar="FILE", help="links or labels on edges: the pairs to predict")
    predict("--top", **top, help="how many links to suggest for each node (default: 10)")
    predict("--candidates", metavar="FILE", help="the ids that --top may suggest")
    predict("--scheduler", metavar="ADDRESS", help="predict on the Dask cluster at this address")
    similar("--top", **top, help="how many for each node")
    embed("--index", action="store_true", help="links: query and item vectors for a vector index")
    for add in predict, embed, similar:
        add("--only", metavar="FILE", help="predict just for the ids in this file")

    summary = "Score a model on labels or held-out edges."
    add = add_command("evaluate", summary, any_format).add_argument
    add("--pairs", metavar="FILE", help="real links, or labelled edges, that --edges lacks")

    explain = add_command("explain", "Rank the edges and features behind one prediction.", ".npz")
    add = explain.add_mutually_exclusive_group(required=True).add_argument
    add("--node", metavar="ID", help="the node to explain, or the keys of a row of --rows")
    add("--graph", metavar="ID", help="the graph to explain, or the SMILES of one with no id")
    add("--pair", nargs=2, metavar="ID", help="the source and the target of the edge to explain")
    explain.add_argument("--pairs", metavar="FILE", help="labels on edges: the table with --pair")
    explain.add_argument("--top", **top, help="how many edges and features to show")
    explain.add_argument("--plot", metavar="PICTURE", help="draw the result, as .png, .svg or .pdf")

    summary = "Write a model as ONNX. With --edges, that graph is built in."
    add = add_command("export", summary, ".npz", "MODEL.onnx").add_argument
    layouts = ["columns", "dense", "sparse"]
    add("--input", choices=layouts, help="its input: raw columns, or encoded features")
    add("--portable", action="store_true", help="write it for GPUs and OpenVINO")
    add(
        "--known-labels",
        action=argparse.BooleanOptionalAction,
        help="whether it has that input (default: if they help, unless --portable)",
    )
    add("--degrees", action="store_true", help="let it take the true degrees of a neighbourhood")
    add = add_command("serve", "Answer JSON requests over HTTP.", any_format).add_argument
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="to listen on (default: 127.0.0.1)")
    add("--port", type=int, default=8000, metavar="N", help="0 takes a free one (default: 8000)")
    for name in "predict", "serve", "evaluate":
        summary = "correct each node by the labels near it, except those of test rows"
        commands.choices[name].add_argument("--known-labels", action="store_true", help=summary)
        _add_labels(commands.choices[name])
    add_command("check-gpu", "Compare CUDA's outputs and speed with the CPU's on synthetic graphs.")
    return root


def _add_tables(subparser: argparse.ArgumentParser) -> None:
    add = subparser.add_argument_group("tables").add_argument
    add("--edges", metavar="FILE", help="a row for each edge")
    add("--nodes", metavar="FILE", help="a row for each node: its id, and any label and features")
    add("--features", metavar="FILE", help="more features: a table, .npy, .npz or .mtx")
    add("--graphs", metavar="FILE", help="a row for each graph, where there are many")
    add("--target-nodes", metavar="FILE", help="a row for each target of a two-sided graph")
    add("--database", metavar="FILE", help="linked tables: a SQLite file, or a directory of tables")
    add("--rows", metavar="FILE", help="with --database, the keys and the time of each prediction")
    add(
        "--schema",
        metavar="FILE",
        help="the keys and times of --database that are unclear, as TOML",
    )
    add("--smiles", metavar="COL", help="the column of --graphs that holds molecules")
    add("--skip-bad-smiles", action="store_true", help="skip rows whose SMILES cannot be read")
    add("--edge-type", metavar="COL", help="the edges' types (default: type, if there is one)")
    add("--node-type", metavar="COL", help="the nodes' types (default: type, if edges have one)")
    add("--two-sided", action="store_true", help="sources and targets have ids of their own")
    add("--id", metavar="COL", help="the column of node ids (default: id, or the first)")
    add("--graph-column", metavar="COL", help="the nodes' column that names their graph")
    add("--source", metavar="COL", help="where an edge starts (default: source, or the first)")
    add("--target", metavar="COL", help="where an edge ends (default: target, or the second)")
    add("--weight", metavar="COL", help="an edge's weight (default: weight, if there is one)")
    add("--no-weight", dest="weight", action="store_const", const=False, help="use no weights")
    add("--time", nargs="+", metavar="COL", help="a row's time (default: time, timestamp or date)")
    add("--no-time", dest="time", action="store_const", const=False, help="use no times")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="of dates such as 03/04/2024")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the edges have a header")
    add("--drop-unknown-nodes", action="store_true", help="skip rows that name an unknown node")
    add("--encoding", metavar="NAME", help="of text files, such as cp1252 (default: UTF-8)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")


def _add_labels(subparser: argparse.ArgumentParser) -> None:
    add = subparser.add_argument_group("labels").add_argument
    add("--label", nargs="+", metavar="COL", help="the column to predict, or several")
    add("--split", metavar="COL", help="a column of train, val and test, or random")
    add("--missing", nargs="+", metavar="TEXT", help="labels that mean none, such as NA")


def _add_fit(fit: argparse.ArgumentParser) -> None:
    fit.usage, fit.formatter_class = "minigcn fit TABLES [options] -o MODEL.npz", _HelpFormatter
    fit.description = f"{fit.description}\n\n{EXAMPLES}"
    _add_labels(fit)
    add = fit.add_argument_group("how to use the columns").add_argument
    for kind, use in {
        "ignore": "leave out",
        "number": "use as numbers",
        "category": "use as categories",
        "text": "use as bags of words",
    }.items():
        add(f"--{kind}", nargs="+", default=[], metavar="COL", help=use)
    add("--edge-features", nargs="*", metavar="COL", help="use just these columns of the edges")
    add("--graph-features", nargs="+", default=[], metavar="COL", help="the graphs' features")
    add = fit.add_argument_group("training").add_argument
    tasks = ", ".join(TASKS)
    add("--task", choices=TASKS, metavar="TASK", help=f"{tasks} (default: classification)")
    add("--one-sided", action="store_true", help="an id means the same node at both ends")
    add(
        "--directed",
        action=argparse.BooleanOptionalAction,
        help="messages follow the edges' direction (default: as the file declares)",
    )
    add("--both-directions", action="store_true", help="separate weights for each direction")
    add("--seed", type=int, default=0, metavar="N", help="for the split and training (default: 0)")
    add("--warm-start", metavar="FILE", help="continue from this model, with its task and columns")
    add("--folds", type=int, metavar="K", help="also cross-validate, in this many folds")
    add("--groups", metavar="COL", help="rows with the same value are never split between sets")
    add("--sample-weight", metavar="COL", help="how much each label counts")
    add("--plot", metavar="PICTURE", help="draw the training, as .png, .svg or .pdf")
    add = fit.add_argument_group("the model").add_argument
    for name, details in MODEL_OPTIONS.items():
        add(f"--{name.replace('_', '-')}", **details)
