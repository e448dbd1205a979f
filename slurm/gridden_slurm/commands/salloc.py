"""Holds nodes while a command runs here."""

import os
import signal
import subprocess
import threading
from contextlib import ExitStack, suppress

from gridden import GriddenError, Job, stdio
from gridden.stdio import interrupts
from gridden_slurm import allocations, job_options
from gridden_slurm.allocations import Allocation
from gridden_slurm.arguments import Given, Syntax
from gridden_slurm.errors import USAGE, Failure
from gridden_slurm.site import Site

SYNTAX = Syntax(
    "salloc [OPTION]... [COMMAND [ARGUMENT]...]",
    job_options.HONOURED + "I:immediate? no-shell",
    job_options.HARMLESS + "bell K:kill-command? no-bell",
    job_options.REFUSED + "get-user-env?",
    USAGE,
)


def run(words: list[str]) -> int:
    typed, command = SYNTAX.read(words)
    given = job_options.layered([job_options.from_variables("SALLOC_"), typed])
    name = given.get("job-name") or ("no-shell" if "no-shell" in given else "interactive")
    command = command or [os.environ.get("SHELL") or "/bin/sh"]
    with allocations.held("salloc", given, name, command, Site()) as allocation:
        _tell(given, f"Granted job allocation {allocation.job.number}")
        allocation.exit_code = 0 if "no-shell" in given else _run_here(given, command, allocation)
    return allocation.exit_code


def _run_here(given: Given, command: list[str], allocation: Allocation) -> int:
    for number in (signal.SIGINT, signal.SIGQUIT):  # the terminal sends these to the command too
        signal.signal(number, lambda *_: None)
    with ExitStack() as at_the_end:
        with interrupts.uninterrupted():
            try:
                process = subprocess.Popen(
                    command, cwd=given.get("chdir"), env=os.environ | allocation.variables
                )
            except OSError as error:
                raise Failure(f"Unable to run {error.filename}: {error.strerror}") from None
            at_the_end.callback(process.send_signal, signal.SIGHUP)  # in case it is we who are told to end
        threading.Thread(target=_hang_up_after, args=(allocation.job, process), daemon=True).start()
        code = process.wait()
    _tell(given, f"Relinquishing job allocation {allocation.job.number}")
    return code if code >= 0 else 128 - code


def _hang_up_after(job: Job, process: subprocess.Popen[bytes]) -> None:
    with suppress(GriddenError):
        job.wait()
        if process.returncode is None:
            stdio.say(f"salloc: Job allocation {job.number} has been revoked.")
            process.send_signal(signal.SIGHUP)


def _tell(given: Given, text: str) -> None:
    if "quiet" not in given:
        stdio.say(f"salloc: {text}")
