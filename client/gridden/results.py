"""A task's or a step's result as an exit code."""

import signal

from gridden_core.errors import GriddenError

_EXIT_CODES = {"timeout": 124, "oom": 128 + signal.SIGKILL, "stopped": 128 + signal.SIGTERM}


def exit_code(result: str) -> int:
    kind, _, number = result.partition(":")
    if kind in ("exit", "signal"):
        return int(number) + (128 if kind == "signal" else 0)
    return _EXIT_CODES.get(kind, GriddenError.exit_code)
