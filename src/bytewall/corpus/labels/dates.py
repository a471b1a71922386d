"""Dates in label files, as seconds since 1970. Whether days come before months is settled per file."""

import re
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime

from dateutil import parser

from bytewall.errors import BytewallError

_NUMBER = re.compile(r"\d+(\.\d+)?")
_YEAR_LAST = re.compile(r"(\d\d?)[-./ ](\d\d?)[-./ ](\d{4}|\d\d)(?!\d)")
_COMPACT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
_UNITS_PER_SECOND = {9: 1, 10: 1, 12: 1000, 13: 1000}  # by the number of digits
_SPREADSHEET_DAYS_TO_1970 = 25569
_NO_YEAR = datetime(1, 1, 1)
_ADVICE = "give the format, as in --date-format %d/%m/%Y, or pass --ignore-dates"


def parse_dates(texts: Iterable[tuple[int, str]], date_format: str | None) -> dict[str, float]:
    """The time that each text stands for. `texts` come with their line numbers, for messages."""
    lines: dict[str, int] = {}
    for line, text in texts:
        lines.setdefault(text, line)
    day_first = not date_format and _days_come_first(lines)
    times = {}
    for text, line in lines.items():
        try:
            moment = datetime.strptime(text, date_format) if date_format else _parse(text, day_first)
            times[text] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, ArithmeticError) as error:
            raise BytewallError(f"line {line}: {text!r} is not a date; {_ADVICE}") from error
    return times


def _days_come_first(lines: dict[str, int]) -> bool:
    pairs = {text: (int(match[1]), int(match[2])) for text in lines if (match := _YEAR_LAST.match(text))}
    day_first = next((text for text, (first, _) in pairs.items() if first > 12), None)
    month_first = next((text for text, (_, second) in pairs.items() if second > 12), None)
    if day_first and month_first:
        raise BytewallError(
            f"line {lines[day_first]} has the day first ({day_first!r}), but line {lines[month_first]} "
            f"has the month first ({month_first!r}); {_ADVICE}"
        )
    unclear = next((text for text, (first, second) in pairs.items() if first != second), None)
    if unclear and not (day_first or month_first):
        raise BytewallError(
            f"line {lines[unclear]}: {unclear!r} may have the day or the month first; {_ADVICE}"
        )
    return bool(day_first)


def _parse(text: str, day_first: bool) -> datetime:
    if _NUMBER.fullmatch(text):
        return _parse_number(text)
    try:
        return datetime.fromisoformat(text)  # the usual case, and 100 times quicker
    except ValueError:
        with warnings.catch_warnings(action="ignore"):  # an unknown time zone is hours off at most
            moment = parser.parse(text, default=_NO_YEAR, dayfirst=day_first and bool(_YEAR_LAST.match(text)))
    if moment.year == _NO_YEAR.year:
        raise ValueError("no year")
    return moment


def _parse_number(text: str) -> datetime:
    digits = len(text.partition(".")[0])
    if digits in _COMPACT_FORMATS:
        return datetime.strptime(text.removesuffix(".0"), _COMPACT_FORMATS[digits])
    if digits == 5:
        return datetime.fromtimestamp(round((float(text) - _SPREADSHEET_DAYS_TO_1970) * 86400), UTC)
    if digits in _UNITS_PER_SECOND:
        return datetime.fromtimestamp(float(text) / _UNITS_PER_SECOND[digits], UTC)
    raise ValueError("no known unit")
