"""Print a model's predictions as JSON: python predict.py MODEL.onnx INPUTS.json [cpu|cuda]

INPUTS.json holds rows under "nodes" and "edges", or for molecules under "graphs", or else an array
for each of the model's inputs.
"""

import json
import sys

from minigcn.cli.flags import format_for_command_line
from minigcn.runtime import open_model, predict, predict_rows
from minigcn.runtime.rows import TABLE_NAMES

if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    try:
        with open(sys.argv[2], encoding="utf-8-sig") as file:
            model, inputs = open_model(sys.argv[1], *sys.argv[3:]), json.load(file)
        if not inputs.keys() & {"nodes", "edges", "graphs"}:
            outputs = predict(model, inputs)
        elif unknown := inputs.keys() - {*TABLE_NAMES, "known_labels", "expected"}:
            raise ValueError(f"There is no table {min(unknown)}, only {', '.join(TABLE_NAMES)}.")
        else:
            tables = map(inputs.get, TABLE_NAMES)
            outputs = predict_rows(model, *tables, known_labels=inputs.get("known_labels"))
    except json.JSONDecodeError as error:
        sys.exit(f"error: {sys.argv[2]} is not JSON: {error}")
    except Exception as error:
        sys.exit(f"error: {format_for_command_line(error)}")
    print(json.dumps(outputs, default=lambda array: array.tolist()))
