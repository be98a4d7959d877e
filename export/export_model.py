"""Export a model, with a sample of its encoded inputs.

    python export_model.py web/karate.onnx
    python export_model.py cora.onnx --model cora.npz --edges e.csv --nodes n.csv --features f.csv

With no --model it trains one on Zachary's karate club. The sample goes beside the model, as .json.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import minigcn
from minigcn.graph.collection import join
from minigcn.onnx.input_feed import build_graph_feed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("output", type=Path)
    for name in ("model", "edges", "nodes", "features"):
        parser.add_argument(f"--{name}")
    args = parser.parse_args()
    if not args.model and (args.edges or args.nodes or args.features):
        parser.error("tables go with --model, the .npz file that `minigcn fit` wrote")
    if args.model:
        model = minigcn.load(args.model)
        data = args.edges and minigcn.read_tables(args.edges, args.nodes, args.features, like=model)
    else:
        data = minigcn.datasets.karate_club()
        model = minigcn.NodeClassifier(hidden_dim=16, max_epochs=200, random_state=0)
        model.fit(data.graph, data.y, data.train_mask)
    model.to_onnx(args.output)
    print(f"Wrote {args.output}")
    if not data:
        return

    graph, batch = join(data.graphs) if data.graphs else (data.graph, None)
    if model.signature_.num_nodes:  # with no features, the file has its own numbering of the nodes
        graph = model.signature_.relabel_edges(graph)
    session = minigcn.load(args.output).backend_.session
    inputs = build_graph_feed(
        session, model.signature_, graph, False, batch=batch, pairs=graph.edge_index[:, :10]
    )
    sample = args.output.with_suffix(".json")
    sample.write_text(json.dumps(inputs, default=np.ndarray.tolist))
    print(f"Wrote {sample}")


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
