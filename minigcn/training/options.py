"""The valid values of each option."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

from minigcn.errors import InputError, OptionName

Settings = dict[str, Any]  # options by name; after resolve_settings, with a value for each "auto"


Rule = tuple[Callable[[Any], bool], str]  # a predicate, and its description


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_options(options: Settings) -> None:
    for name, value in options.items():
        if name not in _RULES or (value is None and name in _NULLABLE):
            continue
        is_valid, expected = _RULES[name]
        if not (is_valid(value) or (is_auto(value) and name not in _NEVER_AUTO)):
            raise InputError(t"{OptionName(name)} is {value!r}, but must be {expected}.")
    if options.get("alpha") == "learned" and options.get("model") == "gcnii":
        raise InputError(t"{OptionName('alpha')} is 'learned', but must be a number for gcnii.")


def _allow(*choices: Any) -> Rule:
    return lambda v: v in choices, "one of " + ", ".join(map(repr, choices))


def _is_integer(value: Any, low: int, high: float = math.inf) -> bool:
    return isinstance(value, Integral) and low <= int(value) <= high


def _is_fanout(value: Any) -> bool:
    counts = value if isinstance(value, list | tuple) else [value]
    return all(_is_integer(n, 1) or (hop and n == 0) for hop, n in enumerate(counts))


_COUNT: Rule = lambda v: _is_integer(v, 1), "an integer, 1 or more"
_DEPTH: Rule = lambda v: _is_integer(v, 1, 256), "an integer from 1 to 256"
_FRACTION: Rule = lambda v: isinstance(v, Real) and 0 <= float(v) < 1, "at least 0 and below 1"
_REAL: Rule = lambda v: isinstance(v, Real) and 0 <= float(v) < math.inf, "a number, 0 or more"

_RULES: dict[str, Rule] = {
    **dict.fromkeys(["hidden_dim", "max_epochs", "patience", "batch_size"], _COUNT),
    **dict.fromkeys(["num_layers", "hops", "heads"], _DEPTH),
    **dict.fromkeys(["both_directions", "node_vectors", "two_sided"], _allow(True, False)),
    **dict.fromkeys(["use_bias", "scale_weights", "calibrate", "warm_start"], _allow(True, False)),
    **dict.fromkeys(["dropout", "input_dropout"], _FRACTION),
    **dict.fromkeys(["validation_share", "weight_averaging"], _FRACTION),
    **dict.fromkeys(["lr", "weight_decay", "inner_weight_decay", "theta", "time_budget"], _REAL),
    "num_neighbors": (_is_fanout, f"{_COUNT[1]}, or one for each hop, where a later one may be 0"),
    "alpha": (lambda v: _FRACTION[0](v) or v == "learned", f"{_FRACTION[1]}, or 'learned'"),
    "norm": _allow("batch", "layer"),
    "pooling": _allow("sum", "mean", "max", "both"),
    "class_weight": (
        lambda v: isinstance(v, dict) or v == "balanced",
        "'auto', 'balanced', a dict or None",
    ),
    "threshold": (lambda v: isinstance(v, Real) and 0 < float(v) < 1, "above 0 and below 1"),
    "loss": _allow("pairs", "ranking"),
    "temperature": (lambda v: isinstance(v, Real) and 0.02 <= float(v) <= 10, "from 0.02 to 10"),
    "estimate": _allow("typical", "mean"),
    "scaling": _allow("columns", "rows", "none"),
    "stopping": _allow("best", "recent_mean"),
    "random_state": (lambda v: _is_integer(v, 0), "an integer, 0 or more"),
    "n_jobs": (lambda v: isinstance(v, Integral) and v != 0, "a number of threads, or -1 for all"),
}
_NONE_BY_DEFAULT = {"time_budget", "random_state", "n_jobs"}
_NULLABLE = _NONE_BY_DEFAULT | {
    "patience",
    "batch_size",
    "num_neighbors",
    "class_weight",
    "threshold",
}
_NEVER_AUTO = _NONE_BY_DEFAULT | {"both_directions", "scaling", "stopping", "warm_start"}
