"""Choosing a column's encoder, from its dtype, its values and its name."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np

from minigcn.columns import dates, encoders, parsing
from minigcn.columns.column import Column, is_id_name, normalize_column_name
from minigcn.errors import InputError, Option

# An encoder class, or the reason why the column is not a feature.
type Inference = type[encoders.ColumnEncoder] | str

SAMPLE_SIZE = 2000  # cells, for the slower tests
CONSTANT = "the same in every row"
DATES = "dates"
ROW_NUMBERS = "it numbers the rows"
ROW_NAMES = "it names the rows"

_CODE_NAME = re.compile(
    r"(?:^|_)(?:zip|zipcode|postcode|postalcode|phone|isbn)$|(?:^|_)code$|^(?:row|#)(?:_?num)?$"
)
_POSSIBLE_ID_NAME = re.compile(r"(?:^|_)(?:key|idx|index|no|nr|number|serial)$")  # but h_index
_QUANTITY_NAME = re.compile(r"_(?:of|on|per|in|with|to)_[^_]+$")  # such as minutes_on_phone
_IDENTIFIER_NAME = re.compile(r"name$|(?:^|_)(?:e_?mail|url|handle|address)$")
# Such as 25 minutes, $80/m2 or 1h 30m. The groups are the units.
_QUANTITY = re.compile(
    r"(?:[-+~<>]|(?:about|approx\.?|ca\.) )?(?:[A-Z]{0,3}[$€£¥₹] ?)?\d[\d.,]* ?"
    r"(?:([^\d\s@_:.,-][^\d\s@_]{0,11}(?: [^\d\s]{1,11}){0,2}(?:(?<=[mt])[23]|(?<=/)\d+km)?)|"
    r"([a-z'°]{1,5}) ?\d[\d.]* ?([a-z\"']{1,7}))"
)
_GROUPS_OF_THREE = re.compile(r"\d{1,3}(?:[, ][1-9]\d\d)+")
_INTERVAL = re.compile(r"[(\[][^,]+, [^,]+[)\]]")  # as `cut` labels a bin
_LIST_SEPARATOR = re.compile(r"[,;|]")
_RECORD_WITH_FLOAT = re.compile(r"\{.*?[\"']: ?(?:np\.\w+\()?-?\d+\.\d")
_INFERENCE_OF_DTYPE: dict[str, Inference] = {
    "boolean": encoders.BooleanEncoder,
    "vector": encoders.VectorEncoder,
    "timedelta": encoders.DurationEncoder,
    "datetime": DATES,
}


def infer_encoder(column: Column, decimal: str | None) -> tuple[Inference, Column]:
    """Return the inference for `column`, and the column, as numbers if it is encoded so."""
    name = normalize_column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column.name))
    advice = t"Correct it, leave it blank, or pass {Option('category', column.name)}."
    if column.dtype in _INFERENCE_OF_DTYPE:
        present = column.values[~column.missing]
        is_constant = len(present) in (0, len(column)) and (present == present[:1]).all()
        return CONSTANT if is_constant else _INFERENCE_OF_DTYPE[column.dtype], column

    def infer_from_numbers(numbers: Column, sample: Column) -> tuple[Inference, Column]:
        # A category is fitted on the cells as later tables give them: "NA" is not a blank.
        inference = _infer_from_numbers(name, numbers, sample)
        return inference, column if inference is encoders.CategoryEncoder else numbers

    numbers = None
    if column.dtype == "number":
        numbers = parsing.parse_number_column(column, decimal, advice)
    elif column.dtype == "text" and decimal != ",":
        numbers = parsing.parse_plain_numbers(column, decimal)
    if numbers:
        rows = np.arange(0, len(column), len(column) // SAMPLE_SIZE + 1)
        return infer_from_numbers(numbers, column.take(rows[~column.missing[rows]]))

    cells = column.unique_strings
    counts = Counter(column.strings)
    for cell in (cell for cell in cells if cell.casefold() in parsing.MISSING_STRINGS):
        del counts[cell]
    sample = sorted(counts)[:: len(counts) // SAMPLE_SIZE + 1]

    def is_majority(predicate: Callable[[str], bool]) -> bool:
        return sum(counts[cell] * (1 if predicate(cell) else -1) for cell in sample) > 0

    if not counts or all(cell.casefold() == cells[0].casefold() for cell in cells):
        return CONSTANT, column
    # A categorical of other strings may only be a way to save memory, so it is inferred as text.
    if column.dtype == "category" and (
        is_majority(parsing.is_number) or all(map(_INTERVAL.fullmatch, sample))
    ):
        return encoders.CategoryEncoder, column
    is_declared = column.dtype == "category"
    if is_majority(dates.is_date) or (not is_declared and dates.are_short_dates(name, sample)):
        return DATES, column
    if all(cell.casefold() in parsing.BOOLEAN_STRINGS for cell in counts):
        return encoders.BooleanEncoder, column
    unique_fraction, has_id_name = len(counts) / counts.total(), _is_id_or_code_name(name)
    if is_declared:
        inference = _infer_from_text(name, sample, unique_fraction)
        return inference if unique_fraction > 0.2 else encoders.CategoryEncoder, column
    if _are_vectors(sample) or (not has_id_name and _are_three_digit_lists(column, sample)):
        return encoders.VectorEncoder, column
    if len(counts) <= dates.MAX_CODE_COUNT and unique_fraction <= 0.5 and _are_bins(sample):
        return encoders.CategoryEncoder, column
    is_text_id = has_id_name and not all(map(parsing.is_number, counts))
    if not is_text_id and is_majority(parsing.is_number):
        numbers = parsing.parse_number_column(column, decimal, advice)
        _check_one_currency(column)
        return infer_from_numbers(numbers, column.with_strings(sample))
    if _are_durations(sample):
        return encoders.DurationEncoder, column
    if len(sample) > 20 and is_majority(lambda cell: bool(_RECORD_WITH_FLOAT.match(cell))):
        raise column.make_error(
            next(filter(_RECORD_WITH_FLOAT.match, sample)),
            t"this cell is a record with numbers. Give each field a column, as "
            t"pandas.json_normalize does, or pass {Option('ignore', column.name)} or "
            t"{Option('text', column.name)}.",
        )
    if _are_tag_lists(sample):
        return encoders.TextEncoder, column
    inference = _infer_from_text(name, sample, unique_fraction)
    is_identifier = has_id_name or _IDENTIFIER_NAME.search(name)
    if not is_identifier and len(sample) > (20 if inference is encoders.CategoryEncoder else 5):
        _check_no_units(column, sample)
    return inference, column


def _is_id_or_code_name(name: str) -> bool:
    return is_id_name(name) or bool(_CODE_NAME.search(name) and not _QUANTITY_NAME.search(name))


def _are_vectors(sample: list[str]) -> bool:
    """Integer lists of different lengths are sets of ids, which are encoded as text."""
    parsed = (parsing.parse_vector(parsing.NUMPY_ELLIPSIS.sub("", cell)) for cell in sample)
    vectors = [vector for vector in parsed if vector is not None]
    if len(vectors) <= 0.9 * len(sample) or all(map(parsing.is_number, sample)):
        return False
    lengths = [len(vector) for vector in vectors]
    if any(value % 1 for vector in vectors for value in vector if np.isfinite(value)):
        return max(lengths) > 1 or sample[0].startswith("[")
    are_phones = all(re.fullmatch(r"\+?\d+( \d\d+){1,5}", cell) for cell in sample)
    return lengths.count(lengths[0]) > 0.9 * len(vectors) and lengths[0] > 1 and not are_phones


def _are_three_digit_lists(column: Column, sample: list[str]) -> bool:
    """Distinguish lists such as 200,180,255 from numbers with thousands separators.

    In numbers of a wide range, a tenth of the later groups of digits start with 0.
    """
    if not all(map(_GROUPS_OF_THREE.fullmatch, sample)):
        return False
    groups = [re.split("[, ]", cell) for cell in sample]
    if len(set(map(len, groups))) > 1:
        return False
    first_groups = {cell[0] for cell in groups}
    if len(first_groups) >= 10 and len({group for cell in groups for group in cell[1:]}) >= 60:
        return True
    if len(groups[0]) > 2 and all(len(group) == 3 for group in first_groups):
        raise column.make_error(
            sample[0],
            t"{sample[0]!r} could be one number or a list of numbers. Pass "
            t"{Option('number', column.name)}, or write lists as [{', '.join(groups[0])}].",
        )
    return False


def _are_tag_lists(sample: list[str]) -> bool:
    """Whether the cells combine varying numbers of a few tags, as Action|Comedy does."""
    lists = [_LIST_SEPARATOR.split(cell.strip("[]{}()")) for cell in sample]
    tags = {tag.strip(" '\"") for items in lists for tag in items}
    return len(set(map(len, lists))) > 1 and len(sample) >= 1.5 * len(tags)


def _are_bins(sample: list[str]) -> bool:
    """Whether the cells are integers and some ranges of them, such as 1, 2, 3-4 and 5+."""
    others = [cell for cell in sample if not cell.isdecimal()]
    return bool(others) and all(re.fullmatch(r"\d+(\+|[-–]\d+)|[<>≤≥]=?\d+", c) for c in others)


def _are_durations(sample: list[str]) -> bool:
    """A few cells such as 1:20 and 1:50 may be ratios, and a category distinguishes those too."""
    cells = [cell for cell in sample if ":" in cell or cell.endswith((" day", " days"))]
    if len(cells) <= len(sample) / 2 or None in map(parsing.parse_duration, cells):
        return False
    return len(cells) > dates.MAX_CODE_COUNT or any(cell.count(":") > 1 for cell in cells)


def _check_one_currency(column: Column) -> None:
    if len(currencies := parsing.find_currencies(column.unique_strings)) > 1:
        raise InputError(
            t"{column.source.name}, column {column.name!r}: the amounts are in more than one "
            t"currency ({', '.join(sorted(currencies))}). Convert them to one, or pass "
            t"{Option('number', column.name)} to use them as they are."
        )


def _check_no_units(column: Column, sample: list[str]) -> None:
    """Reject numbers with a few units. Codes such as the seats 12A to 12F have more suffixes."""
    matches = list(filter(None, map(_QUANTITY.fullmatch, sample)))
    units = {"".join(match.groups("")).casefold().removesuffix("s") for match in matches}
    max_unit_count = 6 if all(" " in match[0] for match in matches) else 3
    if any(re.search(r"\D [A-Z]", match[0]) for match in matches):  # 80 Sq Ft, or 80 Main St
        max_unit_count = 1
    if len(matches) > 0.9 * len(sample) and len(units) <= max_unit_count:
        cell = matches[0][0]
        raise column.make_error(
            cell,
            t"{cell!r} is a number with a unit. Move the unit into the column's name, or pass "
            t"{Option('category', column.name)} or {Option('ignore', column.name)}.",
        )


def _infer_from_numbers(name: str, column: Column, sample: Column) -> Inference:
    present = column.to_floats()[~column.missing]
    # Only ids differ in nothing but the digits that float64 drops.
    if (exact_count := column.count_unique_beyond_float64()) and not dates.are_numeric_dates(
        name, present
    ):
        return ROW_NUMBERS if exact_count > 0.9 * len(present) else encoders.CategoryEncoder
    if not len(present) or (present.min() == present.max() and len(present) == len(column)):
        return CONSTANT
    if dates.are_numeric_dates(name, present):
        return DATES
    if (present != present.round()).any():
        return encoders.NumberEncoder
    if sample.strings and all(map(dates.is_date, sample.strings)):
        return DATES
    if present.min() >= 0 and present.max() <= 1:
        return encoders.BooleanEncoder
    is_fixed_width = present.min() >= 1e5 and len(set(map(len, sample.strings))) == 1
    is_code = (
        (_is_id_or_code_name(name) and present.min() >= -1)
        or (_POSSIBLE_ID_NAME.search(name) and is_fixed_width)
        or any(cell[0] == "0" and cell[1:].isdecimal() for cell in sample.strings)
    )
    steps = np.diff(np.sort(present))
    unique_count = 1 + np.count_nonzero(steps)
    is_sequence = unique_count == len(column) > 3 and np.mean(steps == steps.min()) >= 0.9
    if is_sequence or (is_code and unique_count > 0.9 * len(present)):
        return ROW_NUMBERS
    return encoders.CategoryEncoder if is_code else encoders.NumberEncoder


def _share_words(token_lists: list[list[str]]) -> bool:
    """Whether most words are in several cells, so that a bag of words can generalize."""
    counts = Counter(token for tokens in token_lists for token in set(tokens) if token.isalpha())
    return sum(count for count in counts.values() if count > 1) > counts.total() / 2


def _infer_from_text(name: str, sample: list[str], unique_fraction: float) -> Inference:
    def is_single_token(cell: str) -> bool:
        return bool(re.fullmatch(r"[^\s,;|]+", cell)) and (cell.isascii() or len(cell) < 5)

    token_lists = list(map(parsing.tokenize_text, sample))
    token_count = np.mean(list(map(len, token_lists)))
    are_single_tokens = np.mean(list(map(is_single_token, sample))) > 0.9
    are_capitalized = np.mean([cell.istitle() or cell.isupper() for cell in sample]) > 0.7
    has_id_name = is_id_name(name) or any(
        p.search(name) for p in (_IDENTIFIER_NAME, _CODE_NAME, _POSSIBLE_ID_NAME)
    )
    are_short = are_single_tokens or token_count < (3.5 if are_capitalized else 1.5)
    if unique_fraction > 0.9 and (are_short or (has_id_name and not _share_words(token_lists))):
        return ROW_NAMES
    are_phrases = token_count >= 1.5 and unique_fraction > 0.2 and not are_capitalized
    is_prose = (token_count >= 4 or are_phrases) and not are_single_tokens
    return encoders.TextEncoder if is_prose else encoders.CategoryEncoder
