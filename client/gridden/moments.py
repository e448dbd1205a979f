"""Moments as people write them: a clock time, a date, or a span from now."""

import re
from datetime import datetime, time, timedelta

from gridden_core.errors import BadInput
from gridden_core.units import parse_time

Moment = str | float | datetime | timedelta
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_WORDS = {"noon": "12:00", "midnight": "00:00"}


def parse(moment: Moment, now: datetime, ahead: bool) -> datetime | timedelta:
    """A clock time without a day is the next such time; or the last one, unless it lies `ahead`."""
    if isinstance(moment, datetime | timedelta):
        return moment
    text = " ".join(_WORDS.get(word, word) for word in str(moment).lower().split())
    clock = re.fullmatch(rf"({'|'.join(_DAYS)})? ?(?:(\d\d?):(\d\d)(?::(\d\d))?)?", text)
    try:
        if text and clock:
            day, *numbers = clock.groups()
            found = datetime.combine(now.date(), time(*(int(it or 0) for it in numbers)))  # type: ignore[arg-type]
            days = _DAYS[day] if day else (found < now) if ahead else -(found > now)
            return found + timedelta(days=days)
        if re.match(r"\d{4}-\d\d-\d\d", text):
            found = datetime.fromisoformat(text.upper())
            found.timestamp()  # not every year has one
            return found
        return timedelta(seconds=parse_time(re.sub(r"^(?:now ?)?\+|^now$", "0" * (text == "now"), text)))
    except (BadInput, ValueError, OverflowError):
        raise BadInput(f"{moment!r} is not a moment; write it like 1h, 18:30 or 2027-03-01T18:30") from None


def since(moment: Moment) -> float:
    """In Unix time."""
    now = datetime.now()
    found = parse(moment, now, ahead=False)
    return found.timestamp() if isinstance(found, datetime) else now.timestamp() - found.total_seconds()
