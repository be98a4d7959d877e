"""Printing what a command found, for people or as JSON."""

import json
import math
import sys
from typing import Any

from minigcn.io.text import format_table, sanitize_line

Report = dict[str, Any]

MAX_COLUMNS_SHOWN = 40
_TITLE_OF_SPLIT = {"labelled": "all labelled rows"}  # which must not be mistaken for a test split


def print_report(report: Report, as_json: bool) -> None:
    if as_json:
        text = json.dumps(_to_json_value(report), indent=2)
    else:
        text = "\n\n".join(filter(None, _format_sections(report)))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _format_sections(report: Report) -> list[str]:
    columns = [
        {"column": name, "used as": usage} for name, usage in report.get("columns", {}).items()
    ]
    hidden_count = len(columns) - MAX_COLUMNS_SHOWN
    splits = dict(report.get("scores", {}))
    variants = {"with known labels": row} if (row := report.get("with_known_labels")) else {}
    for name, row in (variants | report.get("baselines", {})).items():
        splits[f"{list(report['scores'])[-1]}, {name}"] = row
    if folds := report.get("cross_validation"):
        count = {"count": sum(fold["count"] for fold in folds["folds"])}
        splits[f"{len(folds['folds'])} folds, mean"] = count | folds["mean"]
        splits[f"{len(folds['folds'])} folds, deviation"] = count | folds["std"]
    metrics = dict.fromkeys(name for row in splits.values() for name in row if name != "classes")
    if "baselines" in report:  # the row for a constant says the same
        metrics.pop("majority_baseline", None)
    scores = [
        {"split": _TITLE_OF_SPLIT.get(split, split)}
        | {name: row.get(name, math.nan) for name in metrics}
        for split, row in splits.items()
    ]
    details = report.get("details")
    classes = report["scores"][details].get("classes") if details else None
    title = f"Classes ({_TITLE_OF_SPLIT.get(details or '', details)})"
    footer = []
    if training := report.get("training"):
        template = "Trained {model} for {epochs} epochs, and kept epoch {kept_epoch}."
        footer.append(template.format(**training))
        if training["networks"] > 1:
            footer.append(f"The model is the mean of {training['networks']} networks.")
    if seconds := report.get("seconds"):
        times = ", ".join(f"{name} {time:.2f} s" for name, time in seconds.items())
        footer.append(f"Time: {times}.")
    if report.get("wrote"):
        rows = f" ({report['rows']:,} rows)" if "rows" in report else ""
        footer.append(f"Wrote {' and '.join(report['wrote'])}{rows}.")
    return [
        "\n".join(
            map(sanitize_line, filter(None, [report.get("graph"), *report.get("notes", [])]))
        ),
        format_table(columns[:MAX_COLUMNS_SHOWN])
        + f"\n… and {hidden_count:,} more, which --json lists" * (hidden_count > 0),
        format_table(report.get("leaderboard", [])),
        format_table(scores),
        f"{title}:\n{format_table(classes)}" if classes else "",
        report.get("text", ""),
        "\n".join(map(sanitize_line, footer)),
    ]


def _to_json_value(value: Any) -> Any:
    """With null for NaN, which JSON lacks."""
    if isinstance(value, dict):
        return {name: _to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
