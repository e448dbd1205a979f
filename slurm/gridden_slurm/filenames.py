"""The names of output files, such as `logs/%x-%4j.out`."""

import re
from collections.abc import Callable, Mapping

NO_INDEX = 4294967294  # what %a is outside an array


def for_gridden(pattern: str, user: str, array: Mapping[str, int] | None) -> str:
    """A batch script's, as a pattern of gridden's. `array` is None outside one, and else has what is known already."""
    known: dict[str, object] = {
        "u": user,
        "s": "batch",
        "n": 0,
        "t": 0,
        **({"a": NO_INDEX} if array is None else array),
    }
    numbers = {"j": "task_number", "J": "task_number", "A": "number", "a": "index"}
    texts = {"x": "{name}", "N": "{machine}"}

    def fill(letter: str, width: int) -> str | None:
        if letter in known:
            return _padded(known[letter], width)
        if letter in numbers:
            return "{" + numbers[letter] + (f":0{width}" if width else "") + "}"
        return texts.get(letter)

    return _fill(pattern.replace("{", "{{").replace("}", "}}"), fill)


def expand(pattern: str, values: Mapping[str, object]) -> str:
    """`values` is by letter."""
    return _fill(pattern, lambda letter, width: _padded(values[letter], width) if letter in values else None)


def _fill(pattern: str, fill: Callable[[str, int], str | None]) -> str:
    if "\\" in pattern:  # which turns all of them off
        return pattern.replace("\\", "")

    def replacement(match: re.Match[str]) -> str:
        found = "%" if match[2] == "%" else fill(match[2], min(int(match[1] or 0), 10))
        return match[0] if found is None else found

    return re.sub("%([0-9]{0,4})([A-Za-z%])", replacement, pattern)


def _padded(value: object, width: int) -> str:
    return str(value).zfill(width) if isinstance(value, int) else str(value).replace("/", "_")
