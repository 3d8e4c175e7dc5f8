"""Dates in the usual spellings: as an observed column, or as the order of rows, which may be numbers too."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfq.datasets.tables.daylight_saving import in_clock_order
from tfq.datasets.tables.labels import ranks, require_filled, without_gaps
from tfq.datasets.tables.numbers import AmbiguousNumber, as_numbers, decimal_mark
from tfq.datasets.tables.table import Labels, Table, unclear
from tfq.spaces.days import SECONDS_IN_A_DAY
from tfq.utils.errors import UnfitData

# With a space for whatever parts the fields. `%b` also takes a month's whole name.
_DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%b %d %Y", "%d %b %y", "%a %b %d %Y")
_MONTHS = ("%Y %m", "%m %Y", "%b %Y")
_TIMES = ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_LOCAL_TIMESTAMPS = {"timestamp[us]": 10**6, "timestamp[ns]": 10**9}
_TIMESTAMPS = (pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("us", "UTC"), pa.timestamp("ns", "UTC"))
# BigQuery and Athena write the name of a zone after a time, and Snowflake an offset after a space.
_ZONED = r"^(?P<time>\d{4}-\d\d-\d\d[ T][\d:.]+) (?P<zone>[A-Za-z][\w/+-]*|[-+]\d\d:?\d\d)$"
# From 1973 to 5138, a count of seconds since 1970 cannot be taken for one of milliseconds, nor for a date's digits.
_EPOCH_SECONDS = (1e8, 1e11)
_DIGITS_OF_A_FLOAT = 15
_SAMPLE = 1000
_YEAR_1000 = -970 * 365 * 86400


def order_of(table: Table, labels: Labels, episode: np.ndarray | None = None) -> np.ndarray:
    """Returns a rank for each row. Equal moments have the same. With `episode`, it only holds within each."""
    require_filled(table, labels)
    texts, given = labels.values, table.options.dates
    readings = {given: _seconds(texts, given)} if given else _readings(table, labels)
    name, first = _only_reading(table, labels, readings, ranks)
    if name.endswith("%y") and np.isfinite(by_year := _dates(_spaced(texts), "%y %m %d")).all():
        # To refuse these would be to refuse most files of the usual kind.
        is_open = (ranks(by_year) != first).any()
        table.remarks += [f"The column {labels.name!r} is read as {name}, not with the year first. {_HINT}"] * int(
            is_open
        )
    per_second = 1 if "%" in name and "%z" not in name else _LOCAL_TIMESTAMPS.get(name)
    if episode is None or per_second is None or table.reader == 1:
        return first[labels.codes]
    return in_clock_order(table, labels.name, readings[name] // per_second, labels.codes, first[labels.codes], episode)


def days_of(table: Table, labels: Labels) -> np.ndarray:
    """Returns each row's date in days since 1970, or NaN if it is missing. A time with a zone counts in UTC."""
    labels = without_gaps(labels)
    if not len(texts := labels.values):
        return np.full(len(labels.codes), np.nan)
    readings = {form: _seconds(texts, form)} if (form := table.options.dates) else {}
    # A table may have one column in a form that has to be told, and another that needs no telling.
    if not (form and np.isfinite(readings[form]).all()):
        found = _readings(table, labels)
        readings |= {name: _in_seconds(name, found[name], texts) for name in found if not (form and "%" in name)}
    _, seconds = _only_reading(table, labels, readings, lambda values: values, "a known form of date")
    return np.append(seconds / SECONDS_IN_A_DAY, np.nan)[labels.codes]


def _in_seconds(name: str, values: np.ndarray, texts: pa.Array) -> np.ndarray:
    """A number is a date if it is one such as 20250131, or counts seconds or their thousandths since 1970."""
    if "%" in name:
        return values
    if name.startswith("timestamp"):
        return values / (10**9 if "ns" in name else 10**6)
    if pc.all(pc.match_substring_regex(texts, r"^\d{8}(\.0)?$")).as_py():
        return _seconds(pc.utf8_slice_codeunits(texts, 0, 8), "%Y%m%d")
    numbers = as_numbers(texts, ".")
    fitting = (numbers / 1000**power for power in range(4))
    seconds = next((each for each in fitting if np.median(each) < _EPOCH_SECONDS[1]), numbers)
    return np.where((np.median(seconds) > _EPOCH_SECONDS[0]) & (abs(seconds) < 2.6e11), seconds, np.nan)


def _only_reading(
    table: Table,
    labels: Labels,
    readings: dict[str, np.ndarray],
    meaning: Callable[[np.ndarray], np.ndarray],
    wanted: str = "a number or a known date",
) -> tuple[str, np.ndarray]:
    """Returns the form that fits every cell, and its `meaning`. Any other that fits must mean the same."""
    whole = {name: meaning(values) for name, values in readings.items() if np.isfinite(values).all()}
    if not whole:
        name, values = max(readings.items(), key=lambda each: np.isfinite(each[1]).sum())
        row = labels.first_row(~np.isfinite(values))
        wanted = f"like the others ({name})" if np.isfinite(values).any() else table.options.dates or wanted
        cell = labels.values[labels.codes[row]].as_py()
        raise table.error(row, labels.name, f"{cell!r:.80} is not {wanted}. {_HINT}")
    (name, first), *others = whole.items()
    for other, meant in others:
        if (differs := meant != first).any():
            row = labels.first_row(differs)
            cell = labels.values[labels.codes[row]].as_py()
            raise table.error(row, labels.name, f"{cell!r:.80} could be {name} or {other}. {_HINT}")
    return name, first


_HINT = 'The columns file can give a date\'s form, as in read: {dates: "%d/%m/%Y"}'


def _readings(table: Table, labels: Labels) -> dict[str, np.ndarray]:
    texts = labels.values
    if readings := _without_separators(texts):
        return readings
    for kind in (pa.int64(), *_TIMESTAMPS):
        with suppress(pa.ArrowInvalid):
            return {str(kind): texts.cast(kind).cast(pa.int64()).to_numpy()}
    if not (parts := pc.extract_regex(texts, _ZONED)).null_count:
        for unit in ("us", "ns"):
            with suppress(pa.ArrowInvalid):
                return {str(pa.timestamp(unit, "UTC")): _in_utc(parts.field("time"), parts.field("zone"), unit)}
    # Large ids, and seconds since 1970 with their nanoseconds, have more digits than a float.
    if pc.all(pc.match_substring_regex(texts, r"^-?(\d{1,58}(\.0+)?|\d{9,58}\.\d{1,18})$")).as_py() and (
        pc.max(pc.binary_length(texts)).as_py() > _DIGITS_OF_A_FLOAT
    ):
        return {"a number": pc.rank(texts.cast(pa.decimal256(76, 18)), tiebreaker="dense").to_numpy()}
    spaced = _spaced(texts)
    readings = (
        {"a number": _numbers(table, labels)} if np.isfinite(as_numbers(texts[:_SAMPLE], table.mark)).any() else {}
    )
    days = [*_DAYS, *_MONTHS, *["%y %m %d"] * ("-" in texts[0].as_py())]
    for day in days:
        if np.isfinite(_dates(spaced[:_SAMPLE], day)).mean() > 0.5:
            readings[day.replace(" ", "/")] = _dates(spaced, day)
    return readings or {"a number": _numbers(table, labels)}


def _in_utc(times: pa.Array, zones: pa.Array, unit: str) -> np.ndarray:
    """In the hour that a named zone has twice, a time is taken for the earlier."""
    moments = np.zeros(len(times), np.int64)
    for zone in zones.unique().to_pylist():
        is_in_zone = pc.equal(zones, zone).to_numpy(zero_copy_only=False)
        if zone == "Z" or zone[0] in "+-":
            zoned = pc.binary_join_element_wise(times.filter(is_in_zone), zone, "").cast(pa.timestamp(unit, "UTC"))
        else:
            zoned = pc.assume_timezone(times.filter(is_in_zone).cast(pa.timestamp(unit)), zone, ambiguous="earliest")
        moments[is_in_zone] = zoned.cast(pa.int64()).to_numpy()
    return moments


def _spaced(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, r"(\d)T|[-/., ]+", r"\1 "))


def _without_separators(texts: pa.Array) -> dict[str, np.ndarray]:
    """Dates such as 31122024, whose first zero a spreadsheet drops. With the year first, they sort as numbers."""
    if not pc.all(pc.match_substring_regex(texts, r"^\d{3,4}(19[7-9]|20[0-6])\d$")).as_py():
        return {}
    spaced = pc.replace_substring_regex(texts, r"^(\d\d?)(\d\d)(\d{4})$", r"\1 \2 \3")
    readings = {day.replace(" ", ""): _seconds(spaced, day) for day in ("%d %m %Y", "%m %d %Y")}
    return {name: seconds for name, seconds in readings.items() if np.isfinite(seconds).all()}


def _numbers(table: Table, labels: Labels) -> np.ndarray:
    mark = table.options.decimal or decimal_mark([[labels.values]], table.fragments[0].separator)
    if isinstance(mark, AmbiguousNumber):
        raise table.error(int((labels.codes == mark.row).argmax()), labels.name, unclear(mark, table.has_columns_file))
    return as_numbers(labels.values, mark)


def _dates(texts: pa.Array, day: str) -> np.ndarray:
    # A spreadsheet leaves the time off midnight.
    seconds = np.full(len(texts), np.nan)
    for time in _TIMES:
        if (is_open := np.isnan(seconds)).any():
            seconds[is_open] = _seconds(texts.filter(is_open), day + time)
    return seconds


def _seconds(texts: pa.Array, form: str) -> np.ndarray:
    try:
        moments = pc.strptime(texts, form, "s", error_is_null=True)
    except pa.ArrowException as error:
        raise UnfitData(f"read.dates is {form!r}, which is no form of a date: {error}") from None
    seconds = moments.cast(pa.int64()).to_numpy(zero_copy_only=False).astype(float)
    # `%Y` would take the 24 of 24/01/05 for a year.
    return np.where(seconds > _YEAR_1000, seconds, np.nan)
