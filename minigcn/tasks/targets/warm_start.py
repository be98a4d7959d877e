"""Keeping the classes or the units of an `earlier` target, given one fitted on the new labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from minigcn.errors import InputError, Option
from minigcn.tasks.targets.multiclass import MulticlassTarget
from minigcn.tasks.targets.regression import RegressionTarget

_ADVICE = t"or fit without {Option('warm_start')}."


def keep_classes(earlier: Any, fitted: Any) -> Any:
    """An uncalibrated target with the classes of `earlier`."""
    names = earlier.classes.tolist()
    if isinstance(earlier, MulticlassTarget) and isinstance(fitted, MulticlassTarget):
        if (is_new := earlier.encode(fitted.classes) < 0).any():
            raise InputError(
                t"The label {fitted.classes[is_new].tolist()[0]!r} is not a class of the earlier "
                t"model, such as {names[0]!r}. Remove those labels, {_ADVICE}"
            )
    else:
        are_named = all(isinstance(target.classes[0], str) for target in (earlier, fitted))
        is_same = type(earlier) is type(fitted) and earlier.width == fitted.width
        if not is_same or (are_named and names != fitted.classes.tolist()):
            kind = (
                "one column of classes" if isinstance(earlier, MulticlassTarget) else "the columns"
            )
            raise InputError(
                t"The labels of the earlier model are {kind} {names}. Give the same, {_ADVICE}"
            )
    return type(earlier)(earlier.classes)


def keep_units(earlier: Any, fitted: RegressionTarget) -> RegressionTarget:
    """A copy of `earlier`, which can predict any negative labels that `fitted` has."""
    if earlier.width != fitted.width:
        raise InputError(
            t"y has {fitted.width} columns, and the earlier model predicts {earlier.width}. "
            t"Give the same columns, {_ADVICE}"
        )
    is_logged = earlier.is_logged > 0
    floor = np.where(is_logged, earlier.floor, np.minimum(earlier.floor, fitted.floor))
    target: RegressionTarget = replace(earlier, floor=floor)
    # Only with the Poisson loss is a logged column not standardized.
    target.uses_poisson_loss = bool(is_logged.any() and (earlier.deviation[is_logged] == 1).all())
    return target
