"""What every result is made of: rates that know their counts, and a JSON form."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any, Self

_Z_95 = 1.959963984540054


class Rate(float):
    """A fraction, with its counts and 95% Wilson interval. It is NaN when nothing was counted."""

    count: int
    total: int

    def __new__(cls, count: int, total: int) -> Self:
        rate = super().__new__(cls, count / total if total else math.nan)
        rate.count, rate.total = int(count), int(total)
        return rate

    def __reduce__(self) -> tuple[type, tuple[int, int]]:
        return Rate, (self.count, self.total)

    @property
    def interval(self) -> tuple[float, float]:
        if not self.total:
            return 0.0, 1.0
        centre = self.count + _Z_95**2 / 2
        reach = _Z_95 * math.sqrt(self.count * (1 - self) + _Z_95**2 / 4)
        scale = self.total + _Z_95**2
        return max(0.0, (centre - reach) / scale), min(1.0, (centre + reach) / scale)

    def describe(self) -> str:
        if not self.total:
            return "n/a"
        low, high = self.interval
        return f"{self:.3f} ({self.count}/{self.total}; 95% interval {low:.3f}-{high:.3f})"


def to_plain(value: Any) -> Any:
    """A result as JSON-ready values. Fields declared with `repr=False` are left out.

    A field that holds rates stays a plain fraction; `<field>_detail` beside it has counts and intervals.
    """
    if dataclasses.is_dataclass(value):
        plain = {}
        for field in dataclasses.fields(value):
            if field.repr:
                member = getattr(value, field.name)
                plain[field.name] = to_plain(member)
                if detail := _rate_detail(member):
                    plain[f"{field.name}_detail"] = detail
        return plain
    if isinstance(value, Mapping):
        return {str(key): to_plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(member) for member in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return to_plain(value.tolist()) if hasattr(value, "tolist") else value


def _rate_detail(value: Any) -> dict[str, Any]:
    if isinstance(value, Rate):
        return {"count": value.count, "total": value.total, "interval": list(value.interval)}
    if isinstance(value, Mapping):
        return {str(key): _rate_detail(rate) for key, rate in value.items() if isinstance(rate, Rate)}
    return {}
