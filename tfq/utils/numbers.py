"""Numbers as people write them."""

import math


def roundest_between(low: float, high: float) -> float:
    """Returns the number with the fewest digits that lies above `low`, and not above `high`."""
    if low < 0 <= high:
        return 0.0
    # The ends may be float32 roundings of round numbers, such as 0.10000000149 for 0.1.
    size = max(abs(low), abs(high))
    slack = min(1e-7 * size, (high - low) / 4)
    coarsest = -math.ceil(math.log10(size))
    for digits in range(coarsest, coarsest + 16):
        if low + slack < (candidate := round((low + high) / 2 + slack, digits)) <= high + slack:
            return candidate
    return high


def for_reading(value: float | None) -> str:
    """Writes four digits, or a large number in full."""
    if value is None:
        return "none"
    if math.isnan(value):
        return "missing"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"
