"""Errors and notes that name an option: as an argument in Python, and as a flag in a command.

They take a template string, as in `InputError(t"Pass {Option('drop_unknown_nodes', True)}.")`.
cli/flags.py formats them for the command line.
"""

from collections.abc import Iterator
from string.templatelib import Template, convert
from typing import Any, NamedTuple, Self


class Option(NamedTuple):
    """The keyword argument `name`, with any `value`."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is ... else f"{self.name}={self.value!r}"


class OptionName(Option):
    """An option that is printed without "=", as in "hidden_dim is 0"."""

    def __str__(self) -> str:
        return self.name


class Message(str):
    """The text of a template for a Python caller. Its `parts` keep each `Option` as data."""

    parts: list[str | Option]

    def __new__(cls, text: object) -> Self:
        parts = list(_flatten(text))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


class InputError(ValueError):
    """Invalid input, with a message that can hold an `Option`."""

    def __init__(self, text: Template | str) -> None:
        super().__init__(Message(text))


def _flatten(value: object) -> Iterator[str | Option]:
    if isinstance(value, BaseException) and value.args and isinstance(value.args[0], Message):
        value = value.args[0]
    if isinstance(value, Message):
        yield from value.parts
    elif isinstance(value, Template):
        for part in value:
            if isinstance(part, str):
                yield part
            elif part.conversion or part.format_spec:
                yield format(convert(part.value, part.conversion), part.format_spec)
            else:
                yield from _flatten(part.value)
    else:
        yield value if isinstance(value, Option) else str(value)
