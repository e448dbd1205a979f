"""A handle on one grid property. Each method may be called again after a crash, and then runs nothing twice."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, TypeVar, Unpack

from gridden import dataplace as placements
from gridden.connection import Connection
from gridden.job import SLOW_S, Job
from gridden.options import Command, Options, Text, job_spec
from gridden_core import files, limits
from gridden_core import grid as wire
from gridden_core.errors import BadInput, GriddenError, GridError, Unreachable
from gridden_core.grid import GridInfo, Rules, StepOutcome, StepRun
from gridden_core.jobs import check_job, job_number, require
from gridden_core.records import OUTPUT_CUT, MachineInfo
from gridden_core.requests import ListMachines, Request

T = TypeVar("T")

RUN_STEP = "run"
_PAGE = 5000


class Watcher:
    """Override these to show progress."""

    def program(self, job: Job, kind: str) -> None:
        """Returns when the `pre` or `post` processing program has ended."""
        job.wait()

    def step(self, job: Job, attached: bool) -> None:
        """Returns when the step's subjobs have ended."""
        job.wait()

    def outcome(self, step: str, outcome: StepOutcome) -> None:
        pass


class Grid:
    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name
        self.watcher = Watcher()
        self._under_way = False

    def start(self, pre: str | None = None, dataplace: Text | Literal[True] | None = None) -> int:
        """Register the rows that the shell text `pre` prints, or a file's; True is the master's own file.

        Returns the number of data ids. Raises GridError with the exit code.
        """
        return self._start(pre, dataplace, resume=False)

    def exec(
        self,
        step: str,
        command: Command | None = None,
        rules: Rules | None = None,
        **options: Unpack[Options],
    ) -> StepOutcome:
        """Run one subjob for each data id that this step has not yet done, and wait for them."""
        outcome = self._exec(step, command, rules, options)
        self._ask(wire.GridSeen(self.name, step), object)
        return outcome

    def end(self, post: str | None = None) -> None:
        """Run the shell text `post` on the last step's results, then release the property."""
        info = self._ask(wire.GridEnd(self.name, None if post is None else job_spec(shell=post)), GridInfo)
        if post is not None:
            try:
                self._run_program(info, "post", wire.POST_FAILED)
            except GridError:
                self._ask(wire.GridSeen(self.name, None), object)
                raise
        self.remove()

    def run(
        self,
        command: Command | None = None,
        pre: str | None = None,
        dataplace: Text | Literal[True] | None = None,
        post: str | None = None,
        rules: Rules | None = None,
        **options: Unpack[Options],
    ) -> StepOutcome:
        """Start, one step, and end. After too many errors the property stays, and the same call resumes it."""
        check_job(job_spec(command, **options))
        self._start(pre, dataplace, resume=True)
        outcome = self._exec(RUN_STEP, command, rules, options)
        if outcome.exit_code == wire.TOO_MANY_ERRORS:
            self._ask(wire.GridSeen(self.name, RUN_STEP), object)
        else:
            try:
                self.end(post)
            except GridError as error:
                self._ask(wire.GridSeen(self.name, RUN_STEP), object)
                raise GridError(str(error), max(error.exit_code, outcome.exit_code)) from None
        return outcome

    def show(self, start: int = 1, limit: int | None = None, troubled: bool = False) -> GridInfo:
        """With its data from the row `start`; or only the worst of the rows that did not end normal."""
        info = page = self._ask(
            wire.GridShow(self.name, start, min(_PAGE, _or_all(limit)), troubled), GridInfo
        )
        while not troubled and len(page.data) == _PAGE and (left := _or_all(limit) - len(info.data)) > 0:
            page = self._ask(wire.GridShow(self.name, start + len(info.data), min(_PAGE, left)), GridInfo)
            info.data += page.data
        return info

    def remove(self) -> None:
        """Release it at once, stopping whatever of it runs."""
        self._ask(wire.GridRemove(self.name), object)

    def _start(self, pre: str | None, dataplace: Text | Literal[True] | None, resume: bool) -> int:
        require((pre is None) != (dataplace is None), "give either --pre or --dataplace")
        origin = ascii((resume, pre, str(dataplace)))
        info = self._ask(
            wire.GridBegin(self.name, None if pre is None else job_spec(shell=pre), origin, resume), GridInfo
        )
        if info.size:
            return info.size
        with self._released_on_failure():
            data = self._printed(info) if dataplace is None else self._file(dataplace)
            machines = self._ask(ListMachines(ports=False), list[MachineInfo])
            rows = placements.parse(
                data, {name for machine in machines for name in (machine.name, machine.ip)}
            )
            self._ask(wire.GridRegister(self.name, rows), object)
        return len(rows)

    @contextmanager
    def _released_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (GriddenError, KeyboardInterrupt) as error:
            if not isinstance(error, Unreachable):
                with suppress(GriddenError):
                    self._connection.tell(wire.GridRemove(self.name, only_starting=True))
            raise

    def _printed(self, info: GridInfo) -> bytes:
        job = self._run_program(info, "pre", wire.PRE_FAILED)
        (task,) = job.tasks()
        is_cut = OUTPUT_CUT in task.message
        if is_cut or (task.output and task.output.stdout_bytes > limits.INPUT_FILE_BYTES):
            problem = (
                task.message if is_cut else f"it printed over {limits.INPUT_FILE_BYTES // limits.MIB} MiB"
            )
            raise GridError(
                f"the output of the pre-processing program cannot be used: {problem}", wire.PRE_FAILED
            )
        return b"".join(data for _, data in job.stream(follow=True))

    def _file(self, dataplace: Text | Literal[True]) -> bytes:
        if dataplace is True:
            return self._ask(wire.ReadDataplace(), bytes)
        try:
            return files.read_bytes(os.fsdecode(dataplace), limits.INPUT_FILE_BYTES)
        except BadInput as error:
            raise GridError(str(error), wire.PRE_FAILED) from None

    def _run_program(self, info: GridInfo, kind: str, exit_code: int) -> Job:
        job = Job(self._connection, job_number(info.job or ""))
        self.watcher.program(job, kind)
        if job.wait().state != "success":
            (task,) = job.tasks()
            ending = ": ".join(filter(None, (task.result, task.message)))
            raise GridError(f"the {kind}-processing program ({job.id}) ended with {ending}", exit_code)
        return job

    def _exec(self, step: str, command: Command | None, rules: Rules | None, options: Options) -> StepOutcome:
        request = wire.GridExec(self.name, step, job_spec(command, **options), rules or Rules())
        run = self._ask(request, StepRun)
        if run.job:
            self.watcher.step(Job(self._connection, job_number(run.job)), run.attached)
        outcome = self._ask(wire.GridOutcome(self.name, step), StepOutcome)
        self.watcher.outcome(step, outcome)
        return outcome

    def _ask(self, request: Request, reply: type[T]) -> T:
        """After its first answer, a command waits for the master however long it is away."""
        answer = self._connection.ask(request, reply, parked_s=SLOW_S, patient=self._under_way)
        self._under_way = not isinstance(request, wire.GridShow)
        return answer


def _or_all(limit: int | None) -> int:
    return limits.ARRAY_TASKS if limit is None else limit
