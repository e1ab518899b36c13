"""A batch's date: a local day such as 2026-03-31, or a moment, which is kept in UTC."""

import re
from datetime import UTC, date, datetime, timedelta

from ferryman.core.errors import FerrymanError

# Python alone would read the minutes of 08-15 as a time zone.
_ISO = re.compile(
    r"\d{4}-?\d\d-?\d\d([T ]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?|Z)?)?"
)
_CLOCK_ERROR = timedelta(minutes=15)


def date_text(given: object) -> str:
    """The date as it is stored. A time without a zone is local."""
    text = given.isoformat() if isinstance(given, date) else str(given).strip()
    try:
        if not (parts := _ISO.fullmatch(text)):
            raise ValueError(text)
        moment = datetime.fromisoformat(text)
        return _in_utc(moment) if parts[1] else moment.date().isoformat()
    except (ValueError, OverflowError, OSError):
        raise FerrymanError(
            f"--date {text!r} is not a date. Write it as 2026-03-31, 2026-03-31T14:00 in local "
            "time, or 2026-03-31T14:00Z in UTC."
        ) from None


def now_text() -> str:
    return _in_utc(datetime.now(UTC))


def is_before(first: str, second: str) -> bool:
    """Whether `first` ends before `second` begins. A day is not before the moments in it."""
    return span_of(first)[1] < span_of(second)[0]


def is_future(text: str) -> bool:
    soon = datetime.now(UTC) + _CLOCK_ERROR
    return span_of(text)[0] > soon and text != soon.date().isoformat()


def span_of(text: str) -> tuple[datetime, datetime]:
    """The first and last moment of a date. Stored times without a zone are local."""
    start = datetime.fromisoformat(text)
    end = start if "T" in text else start + timedelta(days=1, microseconds=-1)
    return start.astimezone(UTC), end.astimezone(UTC)


def shown(text: str) -> str:
    return text[:16].replace("T", " ") + " UTC" * text.endswith("+00:00")


def _in_utc(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds")
