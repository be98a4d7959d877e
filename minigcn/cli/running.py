"""Running a command, and reporting any error in one line."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from minigcn.cli import commands, demo, fitting, gpu, report, serve
from minigcn.cli.arguments import build_parser
from minigcn.cli.flags import format_for_command_line
from minigcn.graph.warning import DataWarning
from minigcn.io.atomic import check_suffix, check_writable
from minigcn.io.table_output import check_table_format
from minigcn.io.text import sanitize_line
from minigcn.io.vector_output import is_npy
from minigcn.progress import enable_progress

COMMANDS: dict[str, Callable[[Namespace], report.Report | None]] = {
    "demo": demo.run_demo,
    "fit": fitting.run_fit,
    "predict": commands.run_predict,
    "embed": commands.run_embed,
    "similar": commands.run_similar,
    "check-gpu": gpu.run_check_gpu,
    "evaluate": commands.run_evaluate,
    "explain": commands.run_explain,
    "export": commands.run_export,
    "serve": serve.run_serve,
}
MODEL_SUFFIXES = {"fit": ".npz", "export": ".onnx"}  # the other commands write tables
INPUT_FLAGS = (
    *("model_file", "edges", "nodes", "features", "graphs", "target_nodes"),
    *("pairs", "only", "candidates", "database", "rows", "schema"),
)


def run_command(argv: Sequence[str] | None) -> int:
    args = build_parser().parse_args(argv)
    try:
        _check_outputs(args)
        with warnings.catch_warnings(record=True) as caught, enable_progress(sys.stderr.isatty()):
            warnings.simplefilter("always", DataWarning)
            result = COMMANDS[args.command](args)
        if result is None:  # a server prints its report when it starts
            return 0
        if notes := [*result.get("notes", []), *(warning.message for warning in caught)]:
            result["notes"] = list(dict.fromkeys(map(format_for_command_line, notes)))
        report.print_report(result, args.json)
    except FileNotFoundError as error:
        message = f"{error.filename} does not exist. Check the path."
        return _report_error(message if error.filename else str(error))
    except (ValueError, OSError, ImportError, RuntimeError, MemoryError) as error:
        return _report_error(
            format_for_command_line(error) or "Out of memory. Try --batch-size 1024."
        )
    return 0


def _check_outputs(args: Namespace) -> None:
    def get_paths(*names: str) -> list[Path]:
        return [Path(path) for name in names if (path := getattr(args, name, None))]

    used_paths = get_paths(*INPUT_FLAGS)
    for output in get_paths("output", "plot"):
        check_writable(output)
        for other in used_paths:
            is_same_file = output.exists() and other.exists() and output.samefile(other)
            if is_same_file or output.resolve() == other.resolve():
                raise ValueError(
                    f"The output {output} is also an input, {other}, and would replace it. "
                    "Choose another name."
                )
        used_paths.append(output)
    if args.command in MODEL_SUFFIXES:
        check_suffix(args.output, MODEL_SUFFIXES[args.command])
    elif "output" in args and not (args.command == "embed" and is_npy(args.output)):
        check_table_format(args.output)


def _report_error(message: str) -> int:
    print(f"minigcn: error: {sanitize_line(' '.join(message.split()))}", file=sys.stderr)
    return 1
