"""Durations: parsing, formatting, and the choice of windows. For dates they are in seconds."""

import math
import re
from contextlib import suppress
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from minigcn.errors import InputError, OptionName
from minigcn.kernels import Array

SECONDS_BY_UNIT = {"w": 604_800, "d": 86_400, "h": 3600, "min": 60, "s": 1}
DATE_WINDOWS = "1s", "1min", "1h", "1d", "7d", "30d", "120d", "730d"
MAX_WINDOW_COUNT = 4
_DURATION = re.compile(
    r"(\d+\.?\d*) ?(?:(w)(?:eeks?)?|(d)(?:ays?)?|(h)(?:ours?)?|(min)(?:utes?)?|(s)(?:econds?)?)"
)


def normalize_duration(value: Any) -> Any:
    """Return a timedelta as text, which a model file can hold. Other values are unchanged."""
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]").item()
    return format_duration(value.total_seconds(), True) if isinstance(value, timedelta) else value


def parse_duration(value: Any, has_dates: bool, name: str) -> float:
    """Parse the option `name`: text with a unit for dates, and a number for other times."""
    match = _DURATION.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    if match and has_dates:
        return float(match[1]) * SECONDS_BY_UNIT[next(filter(None, match.groups()[1:]))]
    number = math.nan
    if isinstance(value, str | Real):
        with suppress(ValueError):
            number = float(value)
    if number in (0, math.inf) or (number > 0 and not has_dates):
        return number
    expected = "a number, 0 or more, since the times are numbers"
    if has_dates:
        expected = f"a duration such as '14d', in one of the units {', '.join(SECONDS_BY_UNIT)}"
    raise InputError(t"{OptionName(name)} is {value!r}, but must be {expected}.")


def format_duration(duration: float, has_dates: bool) -> str:
    """Use the largest unit, up to days, that divides `duration`."""
    if not has_dates:
        return f"{duration:g}"
    unit = next((u for u in ("d", "h", "min") if duration % SECONDS_BY_UNIT[u] == 0), "s")
    return np.format_float_positional(duration / SECONDS_BY_UNIT[unit], trim="-") + unit


def format_age(age: float, has_dates: bool) -> str:
    """Round `age` to three digits in the largest unit that it reaches. 0 means no event."""
    if age == 0 or not has_dates:
        return f"{age:g}" if age else "none"
    unit = next((u for u in ("d", "h", "min") if age >= SECONDS_BY_UNIT[u]), "s")
    return f"{float(f'{age / SECONDS_BY_UNIT[unit]:.3g}'):g}{unit}"


def estimate_time_step(times: Array) -> float:
    """Return the median gap between distinct `times`, or 1 if all are equal."""
    gaps = np.diff(np.unique(times))
    return float(np.median(gaps)) if len(gaps) else 1.0


def choose_durations(
    times: Array,
    has_dates: bool,
    windows: tuple[str, ...] = DATE_WINDOWS,
    count: int = MAX_WINDOW_COUNT,
) -> tuple[float, ...]:
    """Return windows that are no shorter than a time step, and that `times` spans several times."""
    longest, step = float(np.ptp(times)) / 4, estimate_time_step(times)
    if has_dates:
        candidates = [parse_duration(text, True, "window") for text in windows]
    else:
        candidates = [float(f"{longest / 2 / 6**power:.0e}") for power in range(3, -1, -1)]
    return tuple(d for d in candidates if step <= d <= longest)[-count:]
