"""Turns --constraint into envhard, or into a list of machines where envhard cannot say it."""

import re

from gridden import MachineInfo, Options
from gridden_core.cards import is_model
from gridden_slurm.errors import Failure, insist
from gridden_slurm.site import SYSTEM_FILE, Site

_LONGEST = 1000


def translate(text: str, site: Site, machines: list[MachineInfo]) -> Options:
    """`&` and `,` are and, `|` is or, and they apply from left to right unless there are parentheses."""
    insist(
        len(text) < _LONGEST and text.count("(") < 50 and not re.search(r"[\[\]*!]", text),
        f"gridden cannot honour --constraint={text[:50]}; it takes names, &, | and parentheses",
    )
    tokens = re.findall(r"[&,|()]|[^&,|()\s]+", text)
    words = {it: site.names.constraints.get(it, it) for it in tokens if it not in "&,|()"}
    having = {
        word: {it.name for it in machines if not meant or _has(it, meant)} for word, meant in words.items()
    }
    left = tokens[::-1]
    chosen = _evaluate(left, having, text)
    insist(not left, f"Invalid feature specification: {text[:100]}")
    if not chosen:
        lacking = ", ".join(word for word, names in having.items() if not names) or text[:100]
        raise Failure(
            f"Invalid feature specification: no machine of this partition has {lacking}. "
            f"`sinfo -o '%N %f'` lists what they have, and an admin maps other names in {SYSTEM_FILE}"
        )
    pairs = {pair for it in machines for meant in words.values() for pair in _pairs(it, meant)}
    if chosen == {it.name for it in machines if pairs <= it.envhard.items()}:
        return {"envhard": dict(pairs)}
    return {"on": sorted(chosen)}


def features(machine: MachineInfo) -> list[str]:
    return [f"{key}={value}" for key, value in machine.envhard.items()]


def _pairs(machine: MachineInfo, word: str) -> list[tuple[str, str]]:
    """A word names an envhard pair whole, or by its value, or by a key that is switched on."""
    return [
        (key, value)
        for key, value in machine.envhard.items()
        if word.lower() in (f"{key}={value}".lower(), value.lower())
        or (word == key and value in ("1", "yes", "true"))
    ]


def _has(machine: MachineInfo, word: str) -> bool:
    is_card = any(word == "gpu" or (word[0].isalnum() and is_model(gpu.model, word)) for gpu in machine.gpus)
    return is_card or bool(_pairs(machine, word))


def _evaluate(left: list[str], having: dict[str, set[str]], text: str) -> set[str]:
    def operand() -> set[str]:
        token = left.pop() if left else ""
        if token == "(":
            inner = _evaluate(left, having, text)
            insist(left and left.pop() == ")", f"Invalid feature specification: {text[:100]}")
            return inner
        insist(token in having, f"Invalid feature specification: {text[:100]}")
        return having[token]

    chosen = operand()
    while left and left[-1] in "&,|":
        chosen = chosen | operand() if left.pop() == "|" else chosen & operand()
    return chosen
