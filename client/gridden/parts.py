"""The pieces of a job's part, which options and job files spell alike."""

import os
import signal

from gridden_core import limits
from gridden_core.errors import BadInput, hint
from gridden_core.jobs import Ingress, check_signal, require
from gridden_core.resources import ANY, CORE, COUNTED, Triple, split_counted

ONE_CORE: Triple = ("CPU", ANY, CORE)


def shell_argv(text: str | bytes) -> list[bytes]:
    require(text.strip(), "the shell command is empty")
    return [b"/bin/sh", b"-c", os.fsencode(text)]


def request(kind: str, id_: str, amount: float) -> list[Triple]:
    """Any two cards are two triples."""
    kind = kind.upper() if kind.upper() in ("CPU", "MEM", *COUNTED) else kind
    require(0 <= amount < 1e15, f"the amount of {kind} must be 0 or more, not {amount:g}")
    if kind in COUNTED and id_ == ANY and (amount > 1 or kind == "PORT"):
        require(amount % 1 == 0, f"ask for whole {kind}s, or for a share of one GPU, not {amount:g}")
        require(amount <= limits.TASK_RESOURCES, f"a task has at most {limits.TASK_RESOURCES:,} {kind}s")
    return split_counted([(kind, id_, amount if amount % 1 else int(amount))] if amount else [])


def signal_number(name: str | int) -> int:
    """From `USR1`, `SIGUSR1` or `10`."""
    text = str(int(name) if isinstance(name, int) else name).strip().upper()
    if text.isdecimal() and len(text) < 4:
        check_signal(int(text))
        return int(text)
    known = {name.removeprefix("SIG"): int(number) for name, number in signal.Signals.__members__.items()}
    if (short := text.removeprefix("SIG")) not in known:
        raise BadInput(f"{name!r} is not a signal{hint(short, known) or '; write it like USR1'}")
    return known[short]


def ingress(domain: str, location: str = "/") -> Ingress:
    return Ingress(domain.lower(), location or "/")
