"""Every model and task as an ONNX file and as a command, against PyG's export and a PyG script:

python -m benchmarks.deployed [workload ...] [row ...]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks import harness, inference
from benchmarks.tasks import build_estimator, make_input_builder, select_rows
from benchmarks.workloads import WORKLOADS, write_tables

ROWS = ["gcn", "mlp", "sage", "appnp", "links", "graphs"]  # the default selection
ROOT = Path(__file__).parents[1]


def export_minigcn(name, row, directory):
    workload = WORKLOADS[name]()
    (model, labels, _), graph = build_estimator(workload, row, 1), make_input_builder(workload)()
    model.fit(graph, *labels).save(directory / "model.npz")
    model.to_onnx(directory / "minigcn.onnx", None if row == "graphs" else graph)


def export_pyg(name, row, directory):
    """Export with a fixed graph, as for minigcn, and save the expected output next to it."""
    import torch

    from benchmarks import counterparts

    workload = WORKLOADS[name]()
    predict, _ = counterparts.build_counterpart(row, workload.x.shape[1], workload.classes)
    x, edges = counterparts.convert_inputs(workload, "edge_index")
    inputs, model = (
        {"x": x, "edge_index": edges} | counterparts.get_index_inputs(row, workload),
        predict,
    )
    if row != "graphs":
        del inputs["edge_index"]
        model = counterparts.Predictor(predict, lambda x, *more: predict(x, edges, *more))
    warnings.simplefilter("ignore")
    torch.onnx.export(
        model.eval(), tuple(inputs.values()), directory / "pyg.onnx", opset_version=17,
        input_names=list(inputs), dynamo=False,
    )  # fmt: skip
    predict.clear_caches()
    np.save(directory / "pyg.npy", model(*inputs.values()))


def build_programs(workload, row, directory):
    flags = [*map(str, write_tables(workload, directory))]
    argv = ["embed" if row == "embeddings" else "predict", "model.npz", *flags, "-o", "out.csv"]
    argv += ["--pairs", "pairs.csv"] * (row == "links")
    preamble = f"import sys; sys.path.append({str(ROOT)!r})"
    return [
        f"from minigcn.cli import main; assert not main({argv})",
        f"{preamble}; from benchmarks.pyg_script import predict; "
        f"predict({row!r}, {workload.classes}, {flags[-1]!r})",
    ]


def format_cells(result, pyg):
    if pyg is None:
        return harness.format_duration(result[0]), f"{result[1]:.0f} / out of memory"
    duration = f"{harness.format_duration(result[0])} (**{pyg[0] / result[0]:.1f}x**)"
    return duration, f"{result[1]:.0f} / {pyg[1]:.0f}"


def main(names):
    harness.describe_machine("onnxruntime", "torch_geometric")
    memory = "MiB: minigcn / PyG"
    harness.print_header("graph", "model or task", "ONNX", memory, "command line", memory)
    for name, row in select_rows(names or ROWS):
        with tempfile.TemporaryDirectory() as path:
            directory = Path(path)
            for export in export_minigcn, export_pyg:
                harness.run_isolated(export, name, row, directory)
            files = directory / "minigcn.onnx", directory / "pyg.onnx"
            onnx = [harness.run_isolated(inference.measure_inference, name, file) for file in files]
            command = harness.measure_processes(
                build_programs(WORKLOADS[name](), row, directory), directory, 1
            )
        harness.print_row(name, row, *format_cells(*onnx), *format_cells(*command))


if __name__ == "__main__":
    main(sys.argv[1:])
