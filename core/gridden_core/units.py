"""Times, sizes and lists of pairs, as people type and read them."""

import math
import re
from collections.abc import Iterable, Mapping

from gridden_core.errors import BadInput

_NUMBER = r"(\d{1,15}(?:\.\d*)?|\.\d+)"
_SECONDS = {
    unit: seconds
    for units, seconds in {
        "ms": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 7 * 86400,
    }.items()
    for unit in units.split()
}
_MIB = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}


def parse_time(value: str | float) -> float:
    """Seconds, from `90`, `1h30m`, `90 min`, or Slurm's `01:30:00`, `2-12` and `2-12:30:00`."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    clock = re.fullmatch(r"(\d{1,9})-(\d\d?)(?::(\d\d?)(?::(\d\d?))?)?", text)
    if clock := clock or re.fullmatch(r"()(\d{1,9}):(\d\d?):(\d\d?)", text):
        days, hours, minutes, seconds = (int(number or 0) for number in clock.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if match := re.fullmatch(r"(\d{1,9}):(\d\d?)", text):
        large, small = match.groups()
        raise BadInput(f"{value!r} is ambiguous; write {large}h{small}m, or {large}m{small}s")
    piece = _NUMBER + r" *([a-z]+) *"
    pieces = re.findall(piece, text) if re.fullmatch(f"(?:{piece})+", text) else []
    if not pieces or any(unit not in _SECONDS for _, unit in pieces):
        raise BadInput(f"{value!r} is not a time; write it like 90s, 1h30m, 2d or 01:30:00")
    return sum(float(number) * _SECONDS[unit] for number, unit in pieces)


def parse_size(value: str | float) -> int:
    """MiB, rounded up, from `512` (MiB), `4G` or `1.5GiB`."""
    match = re.fullmatch(_NUMBER + r"\s*(?:([kmgt])(?:i?b)?)?", str(value).strip().lower())
    if not match:
        raise BadInput(f"{value!r} is not a size; write it like 512M or 4G")
    return math.ceil(float(match[1]) * _MIB[match[2] or "m"])


def format_time(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 2 if seconds < 1 else 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d{hours}h" if days else f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


def format_size(mib: float) -> str:
    if 0 < mib < 1:
        return f"{math.ceil(mib * 1024)}K"
    return f"{round(mib / 1024, 1):g}G" if mib >= 1024 else f"{round(mib):g}M"


def plural(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[str], between: str = ", ", most: int = 5) -> str:
    listed = list(names)
    return between.join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def parse_pairs(texts: str | Iterable[str]) -> dict[str, str]:
    """A mapping, from one or several `K=V,K=V` lists."""
    pairs = {}
    for item in (texts if isinstance(texts, str) else ",".join(texts)).split(","):
        key, equals, value = item.partition("=")
        if key.strip() and equals:
            pairs[key.strip()] = value.strip()
        elif item.strip():
            raise BadInput(f"{item!r} is not a pair; write it like os=Linux")
    return pairs


def format_pairs(pairs: Mapping[str, object]) -> str:
    return ",".join(f"{key}={value}" for key, value in pairs.items())
