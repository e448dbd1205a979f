"""Slurm's ways to write times, sizes, counts and indexes."""

import itertools
import math
import re
import time
from collections.abc import Iterable

from gridden_core.indexes import Ranges
from gridden_core.units import parse_size
from gridden_slurm.errors import USAGE, Failure, insist

_N = "([0-9]{1,9})"
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_NAMED_TIMES = {"midnight": "00:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_SPELT_OUT = 100  # indexes. Not every tool reads a range with a step


def number(text: str, option: str, least: int = 1) -> int:
    insist(
        re.fullmatch(_N, text.strip()) and int(text) >= least,
        f'Invalid numeric value "{text[:50]}" for --{option}.',
    )
    return int(text)


def limit_s(text: str, option: str = "time") -> int | None:
    """From `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, rounded up to minutes. None is no limit."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return None
    match = re.fullmatch(f"(?:{_N}-)?{_N}(?::{_N})?(?::{_N})?", text)
    if not match:
        raise Failure(
            f"Invalid --{option} specification: {text[:50]!r}; write minutes, H:M:S or D-H:M", USAGE
        )
    days, *clock = match.groups()
    hours, minutes, seconds = clock if days or clock[2] else (None, *clock[:2])
    whole = (
        (int(days or 0) * 24 + int(hours or 0)) * 60 + int(minutes or 0) + math.ceil(int(seconds or 0) / 60)
    )
    return whole * 60 or None


def mebibytes(text: str, option: str) -> int:
    if not re.fullmatch("[0-9]{1,15}(?:[kmgt]b?)?", text.lower()):  # Slurm takes fewer forms than gridden
        raise Failure(f"Invalid --{option} specification: {text[:50]!r}; write it like 512M or 4G", USAGE)
    return parse_size(text)


def moment(text: str, option: str, ahead: bool) -> float:
    """In Unix time. A time of day alone is the next such time if it lies `ahead`, and else today's."""
    from datetime import datetime, timedelta

    word, now = _NAMED_TIMES.get(text.lower(), text.lower()), datetime.now()
    if match := re.fullmatch(f"now(?:([+-]){_N} ?(?:({'|'.join(_SECONDS)})s?)?)?", word):
        return now.timestamp() + int((match[1] or "") + (match[2] or "0")) * _SECONDS[match[3] or "second"]
    if re.fullmatch(r"[0-9]{2}[/.]?[0-9]{2}(-[0-9:]{3,8})?", word) and word[:2] <= "12":  # a day of this year
        day, dash, clock = word.partition("-")
        word = f"{day[:2]}/{day[-2:]}/{now:%y}{dash}{clock}"
    if word in ("today", "tomorrow"):
        word = str(now.date() + timedelta(days=word == "tomorrow"))
    clocks = ["%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M %p", "%I:%M:%S%p", "%I%p"]
    dates = [f"%Y-%m-%d{clock}" for clock in ("", "T%H", "T%H:%M", "T%H:%M:%S", " %H:%M", " %H:%M:%S")]
    dates += [
        date + clock for date in ("%m/%d/%y", "%m.%d.%y", "%m%d%y") for clock in ("", "-%H:%M", "-%H:%M:%S")
    ]
    for form in clocks + dates:
        try:
            found = datetime.strptime(word.upper(), form)
            if form in clocks:
                found = datetime.combine(now.date(), found.time())
                found += timedelta(days=ahead and found < now)
            return found.timestamp()
        except (ValueError, OverflowError):
            continue
    raise Failure(
        f"Invalid time specification for --{option}: {text[:50]!r}; write it like now+1hour or 2027-03-01T18:30"
    )


def stamp(seconds: float | None, missing: str) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(seconds)) if seconds else missing


def span(seconds: float | None, short: bool = False) -> str:
    """Like `00:01:05`; or, if it is to be `short`, like `1:05`."""
    if seconds is None:
        return "UNLIMITED"
    minutes, rest = divmod(max(int(seconds), 0), 60)
    if short and minutes < 60:
        return f"{minutes}:{rest:02}"
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}-" * (days > 0) + f"{hours:0{1 if short and not days else 2}}:{minutes:02}:{rest:02}"


def size(mib: float) -> str:
    return f"{mib // 1024:.0f}G" if mib and not mib % 1024 else f"{mib:.0f}M"


def counts(numbers: Iterable[object]) -> str:
    """Like `2(x3),1`."""
    runs = ((value, len(list(run))) for value, run in itertools.groupby(numbers))
    return ",".join(f"{value}(x{times})" if times > 1 else str(value) for value, times in runs)


def read_counts(text: str) -> list[int]:
    """Anybody can give a job such a label, so nonsense is no error."""
    runs = re.findall(r"([0-9]{1,6})(?:\(x([0-9]{1,5})\))?", text)[:4]
    return [int(value) for value, times in runs for _ in range(int(times or 1))]


def indexes(ranges: Ranges) -> str:
    def spelt(first: int, last: int, step: int) -> str:
        if first == last or (step > 1 and last - first < step * _SPELT_OUT):
            return ",".join(map(str, range(first, last + 1, step)))
        return f"{first}-{last}" + (f":{step}" if step > 1 else "")

    return ",".join(spelt(*each) for each in ranges)
