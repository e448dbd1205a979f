"""A handle on one job."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Literal, Unpack

from gridden.connection import Connection
from gridden.console import Completed, Console
from gridden.parts import signal_number
from gridden_core import indexes, requests
from gridden_core.consoles import Share, Target
from gridden_core.errors import GriddenError
from gridden_core.indexes import Ranges
from gridden_core.jobs import ENDED, Reach, check_reach, job_id, require
from gridden_core.records import JobInfo, Place, Story, TaskInfo, Why
from gridden_core.units import parse_time

if TYPE_CHECKING:
    from gridden.claims import Step
    from gridden.options import Command
    from gridden.steps import StepOptions

Tasks = str | int | Iterable[int]  # indexes, such as "1-10,15"
SLOW_S = 60.0  # for an answer that may take the master many slices

_PAGE = 5000
_WAITED = 500  # jobs a request: the first ones' records are read while the rest run
_PARKED_S = 10.0


def wait_for(connection: Connection, numbers: Sequence[int], timeout: float | None) -> list[JobInfo]:
    """The master answers when they have ended; nothing is polled."""
    deadline = float("inf") if timeout is None else time.monotonic() + timeout
    infos: list[JobInfo] = []
    for at in range(0, len(numbers), _WAITED):
        while True:
            parked_s = min(max(deadline - time.monotonic(), 0), _PARKED_S)
            request = requests.Wait(list(numbers[at : at + _WAITED]), parked_s)
            page = connection.ask(request, list[JobInfo], parked_s, patient=timeout is None)
            if all(info.state in ENDED for info in page):
                break
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"{next(info.id for info in page if info.state not in ENDED)} has not ended"
                )
        infos += page
    return infos


def _ranges(tasks: Tasks | None) -> Ranges | None:
    return None if tasks is None else indexes.of([tasks] if isinstance(tasks, int) else tasks)


class Job:
    """It holds no state of the job: each method asks the master."""

    def __init__(self, connection: Connection, number: int, warning: str = "", obstacle: str = "") -> None:
        self._connection = connection
        self.number = number
        self.id = job_id(number)
        self.warning = warning  # why it cannot start on the cluster as it was at submit
        self.obstacle = obstacle  # the cause alone, if no machine of that cluster could ever take it

    def __str__(self) -> str:
        return self.id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def info(self, within: float | None = None) -> JobInfo:
        """The job as it is now; or as soon as it ends, but `within` this many seconds, riding out restarts."""
        request = requests.Wait([self.number], within or 0)
        return self._connection.ask(request, list[JobInfo], within or 0, patient=within is not None)[0]

    def wait(self, timeout: float | None = None) -> JobInfo:
        """Until it ends, in whatever state. Raises TimeoutError."""
        return wait_for(self._connection, [self.number], timeout)[0]

    def tasks(self, state: str | None = None, start: int = 0, limit: int | None = None) -> list[TaskInfo]:
        """In index order, from the index `start`."""
        return [task for page in self.task_pages(state, start, limit) for task in page]

    def task_pages(
        self, state: str | None = None, start: int = 0, limit: int | None = None, attempts: bool = True
    ) -> Iterator[list[TaskInfo]]:
        """Like `tasks`, without holding them all. It is quicker without their `attempts`."""
        while limit is None or limit > 0:
            size = min(limit or _PAGE, _PAGE)
            yield (
                page := self._connection.ask(
                    requests.ListTasks(self.number, start, size, state, attempts=attempts, items=True),
                    list[TaskInfo],
                )
            )
            if len(page) < size:
                return
            start, limit = page[-1].index + 1, limit and limit - size

    def retried_tasks(self, limit: int = 1000) -> list[TaskInfo]:
        """The first of those that have had, or are to have, several attempts."""
        return self._connection.ask(
            requests.ListTasks(self.number, 0, limit, retried=True, items=True), list[TaskInfo]
        )

    def exec(
        self,
        command: "Command | None" = None,
        task: int | None = None,
        input: str | bytes | None = None,
        **options: Unpack["StepOptions"],
    ) -> Completed:
        """Run a step in this task, or in the first that runs, and wait for it."""
        from gridden import steps

        (console,) = self.start_steps(command, task, first=True, has_input=input is not None, **options)
        return steps.complete(console, None if input is None else os.fsencode(input))

    def start_steps(
        self,
        command: "Command | None" = None,
        tasks: Tasks | None = None,
        first: bool = False,
        has_input: bool = False,
        **options: Unpack["StepOptions"],
    ) -> list[Console]:
        """One in each task that runs, or in those among these; with `first`, in the first of them alone."""
        from gridden import steps

        step = steps.order(command, options, has_input)
        places = steps.choose(self._connection, self.number, _ranges(tasks))
        return steps.start(self._connection, self.number, places[:1] if first else places, step)

    def claim(
        self, shares: Sequence[Share], task: int | None = None, on: Sequence[str] | None = None
    ) -> "Step":
        """Wait until no other claim has these shares, each in another task: of all that run, or of this one alone.

        `on` names the machines to choose from, the best first.
        """
        from gridden import claims, steps

        return claims.claim(
            self._connection,
            self.number,
            steps.choose(self._connection, self.number, _ranges(task)),
            shares,
            on,
        )

    def step(self, number: int, task: int | None = None) -> "Step":
        """A handle to signal or stop the step that another process has claimed."""
        from gridden import claims, steps

        return claims.Step(
            self._connection, self.number, number, steps.choose(self._connection, self.number, _ranges(task))
        )

    def consoles(self) -> Iterator[Console]:
        """For a job on a terminal or with live input: one for each attempt as it starts, until the job has ended."""
        from gridden import steps

        known: list[Place] = []
        while (places := steps.running(self._connection, self.number, known, requests.PARKED_S)) is not None:
            for it in sorted(set(places) - set(known)):
                yield Console(self._connection, Target(self.number, it.task, it.attempt), it.machine)
            known = places

    def logs(
        self,
        task: int | None = None,
        stderr: bool = False,
        tail: int | None = None,
        tail_bytes: int | None = None,
        attempt: int | None = None,
    ) -> bytes:
        """What its tasks have printed in their latest attempts, or in this one, in index order.

        `tail` keeps the last lines of each task, and of those no more than `tail_bytes`.
        """
        pieces = self.stream(
            task, ["err" if stderr else "out"], tail=tail, tail_bytes=tail_bytes, attempt=attempt
        )
        return b"".join(data for _, data in pieces)

    def stream(
        self,
        task: int | None = None,
        streams: Sequence[Literal["out", "err"]] = ("out",),
        follow: bool = False,
        tail: int | None = None,
        tail_bytes: int | None = None,
        attempt: int | None = None,
    ) -> Iterator[tuple[Literal["out", "err"], bytes]]:
        """Output in pieces, each with its stream. With `follow` it goes on until the tasks have ended."""
        from gridden.logs import Reader

        require(tail is None or tail >= 0, "--tail cannot be negative")
        return Reader(self._connection, self.number, list(streams), follow, tail, tail_bytes, attempt).read(
            task
        )

    def events(self, task: int | None = None) -> Story:
        """What has happened to it, in order: with the attempts of one task, or of its first tasks."""
        return self._connection.ask(requests.ListEvents(self.number, task), Story)

    def stop(self, now: bool = False, tasks: Tasks | None = None) -> None:
        """Returns at once; `wait` returns when its processes are gone. With `now` they get no grace."""
        if (ranges := _ranges(tasks)) is None:
            self._connection.tell(requests.Stop([self.number], now))
        else:
            self._connection.ask(requests.StopTasks(self.number, ranges, now), object, SLOW_S)

    def hold(self) -> None:
        """No more of its tasks start until it is released."""
        self._connection.tell(requests.HoldJobs([self.number]))

    def release(self) -> None:
        self._connection.tell(requests.ReleaseJobs([self.number]))

    def signal(self, signal: str | int, tasks: Tasks | None = None, reach: Reach = "handlers") -> int:
        """To its running tasks, or those among these. Returns how many."""
        check_reach(reach)
        request = requests.SignalTasks(
            self.number, _ranges(tasks), signal_number(signal), os.urandom(8).hex(), reach
        )
        return self._connection.ask(request, int)

    def requeue(self, tasks: Tasks | None = None) -> int:
        """Its running tasks are stopped, and wait to start again. Returns how many."""
        return self._connection.ask(requests.Requeue(self.number, _ranges(tasks), os.urandom(8).hex()), int)

    def delete(self) -> None:
        """Delete a job that has ended, with its output."""
        self._connection.ask(requests.Delete(self.number), object, SLOW_S)

    def retry(self, tasks: Tasks | None = None) -> int:
        """Run again the tasks that did not succeed, or a whole gang. Returns how many tasks now wait."""
        return self._connection.ask(
            requests.Retry(self.number, os.urandom(8).hex(), _ranges(tasks)), int, SLOW_S
        )

    def update(
        self,
        nice: int | None = None,
        time_limit: str | float | None = None,
        max_running: int | None = None,
        max_failures: int | None = None,
    ) -> None:
        """Applies to running tasks too. 0 lifts a limit."""
        time_limit_s = None if time_limit is None else parse_time(time_limit)
        self._connection.tell(requests.Update(self.number, nice, time_limit_s, max_running, max_failures))

    def why(self) -> Why:
        """Why it waits, and its failures by cause, each with the last lines of an example."""
        why = self._connection.ask(requests.Explain(self.number), Why, SLOW_S)
        for failure in (it for it in why.failures[:10] if not it.last_lines):  # as of a task that was lost
            with suppress(GriddenError):  # another user's job, or a machine that is away
                last = partial(self.logs, failure.example, tail=5, tail_bytes=2000)
                failure.last_lines = (last(stderr=True) or last()).decode(errors="replace")
        return why
