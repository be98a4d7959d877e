"""The options' descriptions, which are written under their fields, where editors find them."""

import ast
import inspect
import textwrap
from collections import defaultdict
from contextlib import suppress
from dataclasses import fields
from functools import cache
from itertools import pairwise
from typing import Any

from minigcn.training.specs import COMMON_DEFAULTS, MODEL_SPECS

FITTED_ATTRIBUTES = """\
After `fit`, `model_` is the network and `settings_` holds what each "auto" became.
`history_` has the scores of each epoch, and `best_epoch_` is the one that was kept, from 0.
`leaderboard_` lists the candidate networks, `hops_` is the depth of the receptive field,
and `notes_` holds any diagnostics of the fit."""


@cache
def describe_options(estimator: type) -> dict[str, str]:
    """Each option's description as one paragraph, with its default."""
    texts: dict[str, str] = {}
    for owner in estimator.__mro__[:-1]:
        with suppress(OSError):  # a frozen program has no source
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
            for field, docstring in pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(docstring, ast.Expr):
                    texts.setdefault(ast.unparse(field.target), ast.literal_eval(docstring.value))
    return {
        option.name: " ".join(f"{texts.get(option.name, '')} {_describe_default(option)}".split())
        for option in fields(estimator)
    }


def with_options_in_help[Estimator: type](estimator: Estimator) -> Estimator:
    """Add the options to its docstring once that is asked for, since reading source is slow."""
    summary = inspect.cleandoc(estimator.__doc__ or "")

    class Docstring:
        def __get__(self, *_: Any) -> str:
            wrapper = textwrap.TextWrapper(92, initial_indent=" " * 4, subsequent_indent=" " * 8)
            options = [
                wrapper.fill(f"{k}: {text}") for k, text in describe_options(estimator).items()
            ]
            return "\n".join([summary, "", "Args:", *options, "", FITTED_ATTRIBUTES])

    estimator.__doc__ = Docstring()  # type: ignore[assignment]
    return estimator


def _describe_default(option: Any) -> str:
    name, default = option.name, COMMON_DEFAULTS.get(option.name)
    if option.default != "auto":
        return "" if option.default is None else f"The default is {_format_value(option.default)}."
    if default in (None, "auto"):
        return ""
    specs = [spec for spec in MODEL_SPECS.values() if name in spec.option_names]
    specs = specs or list(MODEL_SPECS.values())
    text = f"For classifying nodes, the default is {_format_value(default)}."
    exceptions = {s.name: v for s in specs if (v := s.defaults.get(name, default)) != default}
    if exceptions:
        text += f" It is {_format_model_values(exceptions)}."
    if exceptions := {s.name: s.short_schedule[name] for s in specs if name in s.short_schedule}:
        text += " On the short schedule, for nodes with many labels, it is "
        text += f"{_format_model_values(exceptions)}."
    return text


def _format_model_values(value_by_model: dict[str, Any]) -> str:
    models_by_value = defaultdict(list)
    for model, value in value_by_model.items():
        models_by_value[_format_value(value)].append(model)
    return "; ".join(f"{v} for {_join_names(names)}" for v, names in models_by_value.items())


def _format_value(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else str(value)


def _join_names(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
