"""What the BLOBs hold. These types are the disk's own, so the model and the JSON can change without them.

A field may be added at the end, with a default. Any other change needs a migration. That also goes for the
messages that are kept as they came: a JobSpec, a Numbering, a Description, a Running, and a grid's Rules, Row and
Subjob.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from gridden_core.grid import Rules
from gridden_core.jobs import Numbering
from gridden_core.orders import Description, Running
from gridden_core.resources import Triple
from gridden_master.model.records import EndedAttempt, Facts, Status, Stop, Summary, Tally
from gridden_master.store.database import Damaged

T = TypeVar("T")

encode = msgspec.msgpack.Encoder().encode


class Row(Struct, array_like=True, gc=False):
    pass


class StopRow(Row):
    cause: str
    text: str
    by: str | None
    time: float = 0
    now: bool = False


class FactsRow(Row):
    number: int
    owner: str
    name: str
    group: str
    kind: str
    command: str
    submitted: float
    folder: str
    resources: list[Triple]
    time_limit_s: float | None
    after: list[int]
    grid: str | None
    step: str | None
    gpu_model: str = ""
    gpu_mem_mib: int = 0
    cwd: bytes = b""
    begin: float | None = None
    other_after: dict[str, list[int]] = {}
    grid_number: int | None = None
    notifies: int | None = None
    output: bytes | None = None
    error: bytes | None = None
    labels: dict[str, str] = {}
    numbering: Numbering | None = None


class StatusRow(Row):
    nice: int
    max_running: int | None
    max_failures: int | None
    time_limit_s: float | None
    state: str
    ready: float | None
    started: float | None
    ended: float | None
    stop: StopRow | None
    held: bool
    round: int
    retry_token: str
    gang_attempts: int
    gang_failures: int
    events: int
    first_started: float | None = None
    held_by: str | None = None
    begin: float | None = None
    rest: StopRow | None = None
    excused_failures: int = 0
    gang_requeues: int = 0
    token: str = ""
    start_told: bool = False


class TallyRow(Row):
    counts: dict[str, int]
    cursor: int
    run_seconds: float
    cpu_seconds: float
    peak_mem_mb: float
    gpu_percent_sum: float
    gpu_readings: int
    machines: set[str] = set()


class ProgressRow(Row):
    status: StatusRow
    tally: TallyRow


class NoteRow(Row):
    job: int
    serial: int
    time: float
    event: str
    detail: str
    by: str | None


class LiveAttemptRow(Row):
    machine: str
    allocation: int
    serial: int
    phase: str
    resources: list[Triple]
    placed: float
    started: float | None
    stop: StopRow | None


class LastLinesRow(Row):
    stdout: str
    stderr: str


class AttemptRow(Row):
    job: int
    index: int
    number: int
    machine: str
    resources: list[Triple]
    placed: float
    started: float | None
    ended: float
    result: str
    message: str
    cpu_seconds: float | None
    peak_mem_mb: float | None
    output: tuple[int, int, int | None] | None
    stop: StopRow | None
    last_lines: LastLinesRow | None = None


class MachineRow(Row):
    name: str
    label: str
    description: Description
    token: str
    agent_run: str
    draining: bool
    removed: bool
    restored: bool
    survivors: list[Running]
    lost_after_s: float = 0


class StepRow(Row):
    name: str
    rules: Rules
    command: bytes
    job: int | None
    seen: bool


class GridRow(Row):
    number: int
    name: str
    owner: str
    origin: str
    steps: list[StepRow]
    job: int | None
    post: list[bytes] | None


def pack(value: object, row: type[Row]) -> bytes:
    """A row takes the model's fields of the same names."""
    return encode(msgspec.convert(value, row, from_attributes=True))


def unpack(data: bytes, row: type[Row], kind: type[T]) -> T:
    return _to_model(decode(data, row), kind)


def decode(data: bytes, kind: type[T]) -> T:
    try:
        value: T = _decoder(kind)(data)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeError, TypeError) as error:
        raise Damaged(f"a {getattr(kind, '__name__', 'record')} cannot be read: {error}") from None
    return value


def summary(facts: bytes, progress: bytes) -> Summary:
    row = decode(progress, ProgressRow)
    return Summary(unpack(facts, FactsRow, Facts), _to_model(row.status, Status), _to_model(row.tally, Tally))


def attempt(data: bytes) -> EndedAttempt:
    return unpack(data, AttemptRow, EndedAttempt)


def stop_row(stop: Stop | None) -> StopRow | None:
    return StopRow(stop.cause, stop.text, stop.by, stop.time, stop.now) if stop else None


def digest(environment: bytes) -> bytes:
    return hashlib.sha256(environment).digest()


def _to_model(row: Row, kind: type[T]) -> T:
    try:
        return msgspec.convert(row, kind, from_attributes=True)
    except msgspec.ValidationError as error:
        raise Damaged(f"a {type(row).__name__} cannot be read: {error}") from None


@cache
def _decoder(kind: Any) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(kind).decode
