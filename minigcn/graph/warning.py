"""Warnings about the user's data."""

import sys
import warnings
from itertools import takewhile
from traceback import walk_stack


class DataWarning(UserWarning):
    """The predictions may be poor, for the reason in the message."""


def warn(notes: list[str]) -> list[str]:
    for note in notes:
        callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
        depth = sum(1 for _ in takewhile(lambda name: name.startswith("minigcn."), callers))
        warnings.warn(note, DataWarning, stacklevel=depth + 1)  # the user's call site
    return notes
