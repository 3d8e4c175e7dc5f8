"""A table's dates, which a policy takes as days since 1970 began in UTC."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np

SECONDS_IN_A_DAY = 86_400
MOST_DAYS = 3_000_000
"""It lies beyond the year 9999, and below a date that was sent as 20250131 or as seconds."""
PERIODS = ("day", "week", "year")
DAYS_IN = {"day": 1.0, "week": 7.0, "year": 365.2425}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_days(value: Any) -> Any:
    """Converts a date, a time or its ISO text, and leaves anything else. A time without a zone stands as it is."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.removesuffix(" UTC"))
        except ValueError:
            raise ValueError(f"{value!r:.80} is no date such as 2025-01-31 or 2025-01-31T12:00:00Z") from None
    if not isinstance(value, date):
        return value
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() / SECONDS_IN_A_DAY


def as_date(days: float, has_time: bool = False) -> date:
    moment = _EPOCH.replace(tzinfo=None) + timedelta(seconds=round(days * SECONDS_IN_A_DAY))
    return moment if has_time else moment.date()
