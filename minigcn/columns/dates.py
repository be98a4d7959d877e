"""Detecting dates and times, in text of any format and in numbers."""

import re

import numpy as np

from minigcn.columns.column import Array

MAX_CODE_COUNT = 12  # a column of so few unique cells such as 10-10-10 or 1:50 is a category

_MONTH_NAMES = (
    "january januar janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
MONTH_OF_WORD = {
    name[:end]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for end in range(3 + name.startswith("jui"), len(name) + 1)  # "jui" starts juin and juillet
}
_WORD = r"[^\W\d_]+"
_MONTH = r"§\.?"  # `_mask_months` writes this for each of `MONTH_OF_WORD`
_D, _M = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])"
_YEAR = r"(?:(?:1[5-9]|2[0-2])\d\d|0001|9999)"  # databases use the last two for "never"
_DAY = rf"{_D}(?:st|nd|rd|th|er)?\.?"
_SEPARATOR = r"(?:[\s,/.'-]{0,3}|\s(?:of|de)\s)"
_ZONE = r"(?:[a-z]{1,4})?\s?(?:[+-]\d{2}:?\d{0,2})?"
_CLOCK = r"(?:[01]?\d|2[0-4]):[0-5]\d(?::\d{2}(?:[.,]\d+)?)?\s?"
_TIME = rf"{_CLOCK}(?:[ap]\.?m\.?)?\s?{_ZONE}"
_FORMATS = [
    *(rf"{_YEAR}{s}\s?{_M}{s}\s?{_D}\.?" for s in ("-", "/", r"\.")),
    *(rf"(?:{_D}{s}\s?{_M}|{_M}{s}\s?{_D}){s}\s?{_YEAR}" for s in ("-", "/", r"\.")),
    rf"(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])|{_M}[-/](?:19|20)\d\d",
    rf"{_YEAR}[-\s]?(?:w[0-5]\d(?:-\d)?|q[1-4])|q[1-4][-\s/]?{_YEAR}",
    r"\d{4}\s?[年년]\s?\d{1,2}\s?[月월](?:\s?\d{1,2}\s?[日일])?",
    r"\d{8}t\d{4,6}z?",
    rf"{_DAY}{_SEPARATOR}{_MONTH}{_SEPARATOR}(?:{_YEAR}|\d\d)",
    rf"{_MONTH}{_SEPARATOR}(?:{_DAY}{_SEPARATOR})?(?:{_TIME}\s)?{_YEAR}",
    rf"{_MONTH}{_SEPARATOR}{_DAY}[\s,/'-]+\d\d",
    rf"{_YEAR}{_SEPARATOR}{_MONTH}(?:{_SEPARATOR}{_DAY})?",
    rf"{_D}\.?\s(?:[^\W\d]{{3,12}}|§)\.?,?\s(?:19|20)\d\d(?:\s?[^\W\d]\.)?",  # in any language
]
# Cells in these formats can also be codes: 10-10-10, 1.2.10, SEPT2 or 2020-045.
_SHORT_FORMATS = [
    *(
        rf"(?:{_D}{s}\s?{_M}|{_M}{s}\s?{_D}){s}\s?\d\d|\d\d{s}{_M}{s}{_D}"
        for s in ("-", "/", r"\.")
    ),
    rf"{_DAY}{_SEPARATOR}{_MONTH}|{_MONTH}{_SEPARATOR}(?:{_DAY}|\d\d)",
    r"(?:19|20)\d\d-(?:[0-2]\d\d|3[0-6]\d)",  # the day of the year
]
_WEEKDAY = r"(?:(?:[^\W\d]{2,13}|§)\.?,\s|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\s)?"
_AT_TIME = rf"(?:(?:[t\s,]{{1,2}}|\sat\s){_TIME})"
# These are slow to compile, so `re` does that on first use: prediction never needs them.
_SHORT_DATE = rf"{_WEEKDAY}(?:{'|'.join(_SHORT_FORMATS)})"
_DATE = (
    rf"{_WEEKDAY}(?:{'|'.join(_FORMATS)}){_AT_TIME}?|{_SHORT_DATE}{_AT_TIME}|"
    rf"{_CLOCK}(?:[ap]\.?m\.?|z|utc|gmt|[+-]\d\d){_ZONE}(?::\d\d)?"
)
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\d{4}|\d{6})?")
# The last word of a name says what it holds: login_time is a date, and login_count is not.
_DATE_NAME = re.compile(
    r"(?:^|_)(?:date|datum|fecha|datetime|timestamp)(?:_|$)|_(?:at|on)$|"
    r"(?:^|_)(?:day|time|ts|epoch|dob|born|birthday|when|since|created|updated|modified|joined|"
    r"signup|signed|signed_up|registered|published|opened|seen|login)(?:_(?:[mun]?s|utc|unix))?$"
)


def is_date(cell: str) -> bool:
    """Whether `cell` is a date or a time of day in a format that no usual code has."""
    if len(cell) >= 64 or not re.search(r"\d", cell):
        return False
    if cell.isdecimal():
        return bool(_COMPACT_DATE.fullmatch(cell))
    return bool(re.fullmatch(_DATE, _mask_months(cell)))


def are_short_dates(name: str, cells: list[str]) -> bool:
    """Whether the unique `cells` are dates such as 14/02/20 or Feb 14, and not codes."""
    if not _DATE_NAME.search(name):
        if len(cells) <= MAX_CODE_COUNT or any(re.match(r"\d\.", cell) for cell in cells):
            return False  # 1.2.10 is a version
        if len({word for cell in cells for word in re.findall(_WORD, cell[:64])}) == 1:
            return False  # GEN1, GEN2, ...
    dates = [len(c) < 64 and bool(re.fullmatch(_SHORT_DATE, _mask_months(c))) for c in cells]
    return bool(np.mean(dates) > 0.9)


def _mask_months(cell: str) -> str:
    return re.sub(_WORD, lambda word: "§" if word[0] in MONTH_OF_WORD else word[0], cell.lower())


def are_numeric_dates(name: str, values: Array) -> bool:
    """Whether `name` suggests a date, and all `values` are from 1990 (births: 1920) to 2040.

    Spreadsheets count days since 1900. Unix time counts s, ms, µs or ns since 1970.
    """
    if not _DATE_NAME.search(name) or re.search(r"(?:^|_)per_", name):
        return False
    min_year = 1920 if re.search(r"dob|born|birth", name) else 1990
    years = [1970 + values / (3.156e7 * 1000**k) for k in range(4)]
    if not re.search(r"_time$|(?:^|_)[mun]?s$", name):  # a response_time of 40000 is a duration
        years.append(1900 + values / 365.25)
    # As Unix time, any small number is in 1970.
    return any(min_year < y.min() and y.max() < 2040 and np.abs(y - 1970).max() > 1 for y in years)
