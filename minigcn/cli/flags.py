"""Naming flags in messages."""

import shlex
from argparse import Namespace

from minigcn.errors import Message, Option

# Each option, as Python shows it, whose flag does not follow from its name and its value.
_FLAG_OF_OPTION = {
    "k": "--top",
    "random_state": "--seed",
    "graph=": "--edges and any --nodes",
    "features='columns'": "--input columns",
    "numeric_label=True": "--task node-regression, edge-regression or graph-regression",
    "two_sided=False": "--one-sided",
}


def refuse_flags(args: Namespace, reason: str, *names: str) -> None:
    """Raise if any flag was passed whose `dest` is in `names`."""
    for name in names:
        if flag := args.explicit_flags.get(name):
            raise ValueError(f"{flag} has no effect, because {reason}. Leave it out.")


def format_for_command_line(value: object) -> str:
    """Return the text of a note, a warning or an exception, with each `Option` as its flag."""
    parts = Message(value).parts
    return "".join(_format_flag(part) if isinstance(part, Option) else part for part in parts)


def _format_flag(option: Option) -> str:
    name, value = option.name.replace("_", "-"), option.value
    if flag := _FLAG_OF_OPTION.get(str(option)):
        return flag
    if value is ... or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    if name == "missing":  # with "=", the value can be empty or start with "-"
        return f"--missing={value or ''}"
    return shlex.join([f"--{name}", *map(str, value if isinstance(value, list) else [value])])
