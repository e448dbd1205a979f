"""A job whose nodes this process holds, for salloc and for an srun outside any job.

Its first task waits on a terminal for an exit code. So it ends as the command does, and is stopped if we vanish.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gridden import Console, Entry, Job, stdio
from gridden.stdio import interrupts
from gridden_slurm import fields, requests, spellings, variables
from gridden_slurm.arguments import Given
from gridden_slurm.errors import Failure
from gridden_slurm.requests import Request
from gridden_slurm.site import Site
from gridden_slurm.variables import Variables

_WAITER = '#!/bin/sh\nread code && exit "$code"\n'
_KEEPER = "#!/bin/sh\nexec sleep 2000000000\n"
_QUIET_S = 1.0  # a shorter wait is not mentioned


class Allocation:
    def __init__(self, job: Job, console: Console | None, entry: Entry, its_variables: Variables) -> None:
        self.job, self.console, self.entry, self.variables = job, console, entry, its_variables
        self.exit_code: int | None = None  # without one, the job is cancelled


@contextmanager
def held(program: str, given: Given, name: str, command: list[str], site: Site) -> Iterator[Allocation]:
    """With --no-shell it lasts until it is cancelled."""
    variables.forget_own_job()
    request, stays = requests.translate(given, name, site), "no-shell" in given
    options = request.options | {"script": _KEEPER if stays else _WAITER, "pty": not stays, "cwd": "/"}
    interrupts.interrupt_on(signal.SIGTERM, signal.SIGHUP)
    job = allocation = None
    try:
        with interrupts.uninterrupted():  # or the job would stay, and nobody would know its id
            job = requests.submit(site, command, options)
        console = _await_start(program, given, job)
        for entry in site.client.entries([job]):
            allocation = Allocation(job, None if stays else console, entry, _variables(given, request, entry))
        if not (allocation and console):
            cause = job.info().reason or job.tasks(limit=1)[0].message
            raise Failure(f"Job allocation {job.number} has been revoked: {cause}")
        if not stays:
            console.keep_in_touch()
        yield allocation
    finally:
        if job and (allocation is None or allocation.exit_code is None):
            job.stop()
        elif (
            allocation
            and allocation.console
            and allocation.console.write(b"%d\n" % (allocation.exit_code or 0))
        ):
            allocation.job.wait()


def _await_start(program: str, given: Given, job: Job) -> Console | None:
    def give_up(*_: object) -> None:
        raise Failure("Unable to allocate resources: Requested nodes are busy")

    if "immediate" in given:
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(spellings.number(given["immediate"] or "1", "immediate"))
    notice = threading.Timer(
        _QUIET_S, stdio.say, [f"{program}: job {job.number} queued and waiting for resources"]
    )
    if "quiet" not in given:
        notice.start()
    try:
        return next(job.consoles(), None)
    finally:
        signal.alarm(0)
        notice.cancel()


def _variables(given: Given, request: Request, entry: Entry) -> Variables:
    found = variables.of_request(given, request) | variables.of_allocation(
        entry.job, ",".join(entry.machines)
    )
    if request.options.get("exclusive"):
        cpus = fields.cpus_per_node(entry)
        found |= variables.of_whole_nodes(given, entry.count, cpus, cpus // request.shape.cpus_per_task)
    return found
