"""A connection to a cluster, with all that can be asked of it."""

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from gridden import items, places
from gridden.connection import Connection
from gridden.job import SLOW_S, Job, wait_for
from gridden.options import Command, Options, job_spec, spec_in
from gridden.surroundings import surroundings
from gridden_core import files, keys, requests
from gridden_core.errors import BadInput, GriddenError
from gridden_core.jobs import JobSpec, check_job, job_number, job_numbers
from gridden_core.records import (
    Entry,
    EntryPage,
    JobInfo,
    JobPage,
    KeyInfo,
    MachineInfo,
    Receipt,
    Released,
    Route,
    Sample,
    Status,
)
from gridden_core.units import parse_time

if TYPE_CHECKING:
    from gridden.grid import Grid
    from gridden.moments import Moment
    from gridden_core.grid import GridInfo
    from gridden_core.past import PastJob

Jobs = Job | str | int | Iterable[Job | str | int]
_MAYBE_BYTES: Any = bytes | None
_PAGE = 2000
_BATCH = 250  # jobs a message: the first ones run while the rest are sent


class Client:
    """Safe to share between threads. Without a path it finds credentials as the command does."""

    def __init__(
        self,
        credentials: str | os.PathLike[str] | None = None,
        on_trouble: Callable[[str], None] | None = None,
    ) -> None:
        """`on_trouble` hears of outages that are being waited out, and of notices from the master."""
        self._connection = _connect(credentials)
        if on_trouble:
            self._connection.on_trouble = on_trouble

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    # Jobs

    def submit(self, command: Command | None = None, **options: Unpack[Options]) -> Job:
        """Returns once the job is on the master's disk."""
        (job,) = self._submit([job_spec(command, **options)])
        if job.warning:
            warnings.warn(job.warning, stacklevel=2)
        return job

    def submit_many(self, jobs: Iterable[JobSpec | Command]) -> list[Job]:
        """Each is a command, or a `job_spec(...)`. If any is malformed, none is submitted.

        They go in batches of 250. If the master refuses one, as for an unknown machine, the earlier ones stand.
        """
        here = surroundings()
        specs = [job if isinstance(job, JobSpec) else spec_in(here, job, {}) for job in jobs]
        for spec in specs[_BATCH:]:
            check_job(spec)
        submitted: list[Job] = []
        try:
            for at in range(0, len(specs), _BATCH):
                submitted += self._submit(specs[at : at + _BATCH])
        except GriddenError as error:
            if submitted:
                span = f"{submitted[0]} to {submitted[-1]}"
                error.args = (f"{error}. The first {len(submitted):,} jobs have been submitted, as {span}",)
            raise
        return submitted

    def _submit(self, specs: list[JobSpec]) -> list[Job]:
        request = requests.Submit(
            [items.sent_ahead(self._connection, spec) for spec in specs], os.urandom(12).hex()
        )
        receipts = self._connection.ask(request, list[Receipt], SLOW_S)
        return [Job(self._connection, job_number(it.id), it.warning, it.obstacle) for it in receipts]

    def job(self, job: str | int) -> Job:
        """A handle on `J.12` or `12`."""
        return Job(self._connection, job_number(job))

    def jobs(
        self,
        state: str | None = None,
        owner: str | None = None,
        limit: int | None = None,
        before: int | None = None,
        name: str | None = None,
        machine: str | None = None,
        since: "Moment | None" = None,
    ) -> list[JobInfo]:
        """Oldest first. `limit` keeps the newest, of those whose number is below `before`.

        `name` is a pattern such as `sweep-*`, and `since` is about the time of their submission.
        """
        earliest = None
        if since is not None:
            from gridden import moments

            earliest = moments.since(since)
        found: list[JobInfo] = []
        while True:
            size = _PAGE if limit is None else min(limit - len(found), _PAGE)
            request = requests.ListJobs(before, size, state, owner, name, machine, earliest)
            page = self._connection.ask(request, JobPage, SLOW_S if name or machine else 0)
            if page.notice and not found:
                self._connection.on_trouble(page.notice)
            found += page.jobs
            if len(page.jobs) < _PAGE:
                return found[::-1]
            before = job_number(found[-1].id)

    def entries(
        self,
        jobs: Jobs | None = None,
        owners: Iterable[str] | None = None,
        names: Iterable[str] | None = None,
        ended_since: float | None = None,
    ) -> list[Entry]:
        """The queue, oldest first: a line for each job, and for each task of an array that has been started.

        It is many times quicker than `jobs`. What has ended is left out, unless it did so since this Unix time.
        """
        request = requests.ListEntries(
            None if jobs is None else job_numbers(jobs),
            None if owners is None else list(owners),
            None if names is None else list(names),
            ended_since,
        )
        found: list[Entry] = []
        while True:
            page = self._connection.ask(request, EntryPage, SLOW_S)
            found += page.entries
            if page.rest is None:
                return found
            request.start = page.rest

    def wait(self, jobs: Jobs, timeout: float | None = None) -> list[JobInfo]:
        """Until all have ended. Raises TimeoutError; with no timeout it rides out a restart of the master."""
        return wait_for(self._connection, job_numbers(jobs), timeout)

    def stop(self, jobs: Jobs, now: bool = False) -> None:
        """The newest first, so that none starts in the place of another."""
        for page in _newest_first(jobs):
            self._connection.ask(requests.Stop(page, now), object, SLOW_S)

    def hold(self, jobs: Jobs) -> list[str]:
        """No more of their tasks start until they are released. Returns the ids of those that had not ended."""
        pages = [self._connection.ask(requests.HoldJobs(page), list[str]) for page in _newest_first(jobs)]
        return [job for page in pages for job in page][::-1]

    def release(self, jobs: Jobs | None = None) -> Released:
        """These; or all that you have held and, for an admin, all that are held since a restore."""
        released = Released([], [])
        for page in [None] if jobs is None else _newest_first(jobs)[::-1]:
            answer = self._connection.ask(requests.ReleaseJobs(page), Released)
            released.jobs += answer.jobs
            released.still_held += answer.still_held
        return released

    def history(self, span: str | float) -> list["PastJob"]:
        """The jobs that ended within this span or have yet to, with the start and end of each task."""
        from gridden_core.past import PastJob

        past: dict[str, PastJob] = {}
        request = requests.ListPastJobs(parse_time(span))
        while page := self._connection.ask(request, list[PastJob]):
            for each in page:
                if (first := past.setdefault(each.job.id, each)) is not each:
                    first.runs += each.runs
            request.job, request.start = job_number(each.job.id) + (each.rest is None), each.rest or 0
        return list(past.values())

    # Grid properties

    def grid(self, name: str) -> "Grid":
        """A handle on the grid property of this name, which need not exist yet."""
        from gridden.grid import Grid

        return Grid(self._connection, name)

    def grids(self) -> list["GridInfo"]:
        from gridden_core.grid import GridInfo, GridList

        return self._connection.ask(GridList(), list[GridInfo])

    # The cluster

    def status(self) -> Status:
        return self._connection.ask(requests.GetStatus(), Status)

    def machines(self, ports: bool = True) -> list[MachineInfo]:
        """Ports are most of a large cluster's listing; without them it is several times quicker."""
        return self._connection.ask(requests.ListMachines(ports), list[MachineInfo])

    def routes(self) -> list[Route]:
        return self._connection.ask(requests.ListRoutes(), list[Route])

    def samples(self, span: str | float) -> list[Sample]:
        """The queue and the booked shares of the cluster over this span, up to now."""
        return self._connection.ask(requests.ListSamples(parse_time(span)), list[Sample])

    # For admins

    def change_machine(
        self, name: str, action: Literal["drain", "resume", "remove"], force: bool = False
    ) -> None:
        """Removing takes as long as it takes the master to copy the machine's output."""
        while not self._connection.ask(requests.ChangeMachine(name, action, force), bool, SLOW_S):
            self._connection.on_trouble(f"copying the output of {name} to the master")

    def use_algorithm(self, name: str) -> None:
        self._connection.tell(requests.UseAlgorithm(name))

    def keys(self) -> list[KeyInfo]:
        return self._connection.ask(requests.ListKeys(), list[KeyInfo])

    def add_key(self, name: str, role: requests.Role, out: str | os.PathLike[str]) -> None:
        """Write new credentials to a file that does not exist yet. The secret key never leaves this process."""
        with _new_file(Path(out)) as path:
            public, secret = keys.new_pair()
            masters = self._connection.ask(requests.AddKey(name, role, public), list[str])
            keys.Credentials(
                name, role, masters, self._connection.credentials.master_key, public, secret
            ).save(path)

    def revoke_key(self, name: str) -> None:
        self._connection.tell(requests.RevokeKey(name))

    def backup(self, out: str | os.PathLike[str]) -> None:
        """Copy the master's state, secrets and all, while it runs. An earlier backup is replaced in one step."""
        token, path = os.urandom(8).hex(), Path(out)
        with _new_file(path.with_name(f".{path.name}.{token}")) as draft:
            with draft.open("wb") as file:
                while (
                    data := self._connection.ask(requests.Backup(token, file.tell()), _MAYBE_BYTES)
                ) != b"":
                    if data is None:
                        time.sleep(0.05)
                    else:
                        file.write(data)
            files.publish(draft, path)


def _connect(credentials: str | os.PathLike[str] | None) -> Connection:
    if not credentials and (mark := os.environ.get("GRIDDEN_RUNNER")) and not places.has_credentials():
        from gridden import own_job

        return own_job.connect(mark)
    return Connection(keys.load(Path(credentials or places.credentials())))


def _newest_first(jobs: Jobs) -> list[list[int]]:
    numbers = sorted(set(job_numbers(jobs)), reverse=True)
    return [numbers[at : at + _PAGE] for at in range(0, len(numbers), _PAGE)]


@contextmanager
def _new_file(path: Path) -> Iterator[Path]:
    """Made before the master is asked, so that a bad path changes nothing. Gone again if that fails."""
    try:
        if path.is_file() and not path.stat().st_size:  # as mktemp leaves it
            path.unlink()
        files.create_private(path).close()
    except OSError as error:
        raise BadInput(f"cannot create {path}: {error.strerror}") from None
    try:
        yield path
    except BaseException as error:
        path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise GriddenError(f"cannot write {path}: {error.strerror}") from None
        raise
