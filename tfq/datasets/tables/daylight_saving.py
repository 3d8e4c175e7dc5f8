"""The order of steps whose times have no zone, in the hour that a clock shows twice."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from tfq.datasets.tables.table import Table

_DAY = 86_400
# No zone turns its clocks there and back within this time.
_FORTNIGHT = 14 * _DAY
# The seconds from 1970 to 2100.
_LATEST = 47_482 * _DAY


class _Change(NamedTuple):
    """What a clock shows just before it is turned, and just after."""

    before: int
    after: int


def in_clock_order(
    table: Table, column: str, seconds: np.ndarray, codes: np.ndarray, order: np.ndarray, episode: np.ndarray
) -> np.ndarray:
    """`order` ranks the rows by their times, which are `seconds[codes]`. The file decides where those repeat."""
    if not (seconds % _DAY).any():
        return order
    zones = _changes_by_zone(seconds, table.options.zone)
    hours = _repeated_hours(seconds, zones)
    rows = np.flatnonzero((hours >= 0)[codes])
    rows = rows[np.lexsort((hours[codes[rows]], episode[rows]))]
    is_pair = (np.diff(episode[rows]) == 0) & (np.diff(hours[codes[rows]]) == 0)
    steps = np.diff(order[rows]) * is_pair
    if not steps.any():
        return order
    goes_up, goes_down = _directions(order, episode, rows[1:][is_pair])
    direction = -1 if goes_down and not goes_up else 1
    turns = np.flatnonzero(steps * direction < 0)
    if not len(turns):
        return order
    # A clock is turned back once, so a second turn among the same pairs shows that the file is in no order.
    is_turned_twice = (np.diff((~is_pair).cumsum()[turns]) == 0).any()
    if not is_turned_twice and not (goes_up and goes_down):
        return _in_file_order(order, episode, rows[turns], direction)
    if not table.options.zone:
        zones = _without_impossible(zones, seconds)
    in_doubt = rows[turns + 1][_repeated_hours(seconds[codes[rows[turns + 1]]], zones) >= 0]
    if len(in_doubt):
        if_in_utc = ". If this clock is never turned, add read: {zone: UTC} to the columns file"
        raise table.error(
            in_doubt[0],
            column,
            "this time may come twice, as daylight saving ends, and the rows are in no order that would tell. Put "
            "them in the order in which they happened, or add its offset to each time"
            f"{if_in_utc * table.has_columns_file}.",
        )
    return order


def _in_file_order(order: np.ndarray, episode: np.ndarray, turns: np.ndarray, direction: int) -> np.ndarray:
    """Works on the episodes of these rows. Neighbours with one time keep one rank, so that copies are found."""
    rows = np.flatnonzero(np.isin(episode, episode[turns]))
    rows = rows[episode[rows].argsort(kind="stable")][::direction]
    mended = order.copy()
    mended[rows] = np.append(0, (np.diff(order[rows]) != 0).cumsum())
    return mended


def _directions(order: np.ndarray, episode: np.ndarray, doubtful: np.ndarray) -> tuple[bool, bool]:
    """Whether any episode's times rise from row to row, and whether any fall, other than onto a doubtful row."""
    rows = episode.argsort(kind="stable")
    steps = np.diff(order[rows])[(np.diff(episode[rows]) == 0) & ~np.isin(rows[1:], doubtful)]
    return bool((steps > 0).any()), bool((steps < 0).any())


def _changes_by_zone(seconds: np.ndarray, zone: str | None) -> list[list[_Change]]:
    times = seconds[(seconds >= 0) & (seconds < _LATEST)]
    fortnights = (np.unique(times // _FORTNIGHT) * _FORTNIGHT).astype(np.int64).tolist()
    return [list(_changes(ZoneInfo(name), fortnights)) for name in ([zone] if zone else available_timezones())]


def _without_impossible(zones: list[list[_Change]], seconds: np.ndarray) -> list[list[_Change]]:
    """The times are not of a zone whose clocks skipped one of them."""
    times = np.sort(seconds)
    return [
        changes
        for changes in zones
        if not any(times.searchsorted(each.before) < times.searchsorted(each.after) for each in changes)
    ]


def _repeated_hours(seconds: np.ndarray, zones: list[list[_Change]]) -> np.ndarray:
    """Returns for each time a number for the stretch that repeats in any of these zones and holds it, or else -1."""
    edges: list[int] = []
    for start, end in sorted({(after, before) for changes in zones for before, after in changes if after < before}):
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += [start, end]
    places = np.searchsorted(edges, seconds, "right").astype(np.int32)
    return np.where(places % 2, places, -1)


def _changes(zone: ZoneInfo, fortnights: list[int]) -> Iterator[_Change]:
    def shown(moment: int) -> int:
        return int(datetime.fromtimestamp(moment, zone).replace(tzinfo=UTC).timestamp())

    def offset(moment: int) -> object:
        return datetime.fromtimestamp(moment, zone).utcoffset()

    for start in fortnights:
        # A day more on each side, since local time is up to that far from UTC.
        moments = range(start - _DAY, start + _FORTNIGHT + _DAY, 900)
        if offset(moments[0]) != (last := offset(moments[-1])):
            turned = moments[bisect_left(moments, True, key=lambda moment: offset(moment) == last)]
            yield _Change(shown(turned - 1) + 1, shown(turned))
