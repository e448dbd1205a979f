"""A job as it is submitted, and the rules that it must meet."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Literal, get_args

from msgspec import Struct

from gridden_core import indexes, limits, lines, patterns, rlimits
from gridden_core.errors import BadInput
from gridden_core.indexes import Ranges
from gridden_core.resources import Triple, millionths

DEFAULT_GROUP = "default"
STATES = ("waiting", "running", "success", "failed", "stopped")
ENDED = STATES[2:]

# MKL, OpenBLAS and numexpr fall back on the first. To set theirs too would overrule a user who sets that one.
THREAD_VARIABLES = (
    b"OMP_NUM_THREADS",
    b"RAYON_NUM_THREADS",
    b"POLARS_MAX_THREADS",
    b"TF_NUM_INTRAOP_THREADS",
    b"LOKY_MAX_CPU_COUNT",
)

NOTIFY_EVENTS = ("start", "end", "failure")
_LONGEST_S = 10 * 366 * 86400

Window = tuple[int, int]  # a terminal's rows and columns
OpenMode = Literal["append", "truncate"]  # of output files, whatever the attempt
# Which processes of a task get a signal. docs/python.md has a table.
Reach = Literal["handlers", "command", "steps", "all"]


class Ingress(Struct, frozen=True, order=True):
    domain: str
    location: str = "/"


class Part(Struct, omit_defaults=True):
    """Tasks with one command and one set of needs."""

    argv: list[bytes]
    resources: list[Triple]
    count: int = 1
    envhard: dict[str, str] = {}
    envsoft: dict[str, str] = {}
    on: str | None = None
    time_limit_s: float | None = None
    ingress: Ingress | None = None
    gpu_model: str = ""
    gpu_mem_mib: int = 0
    among: list[str] = []  # in place of `on`: any of these machines
    not_on: list[str] = []
    per_machine: int | None = None
    exclusive: bool = False

    @property
    def machines(self) -> list[str]:
        """Those that it is bound to, if any."""
        return [self.on] if self.on else self.among


class Upload(Struct, frozen=True):
    """Lines that were sent to the master ahead of their job."""

    token: str
    count: int
    digest: bytes = b""  # of the lines


class Warn(Struct, frozen=True):
    """A signal that a task gets so long before its time limit."""

    signal: int
    before_s: float
    reach: Reach = "handlers"


class Numbering(Struct, frozen=True, array_like=True):
    """Of an array whose tasks have job numbers: the last index has the job's own, and the others follow that."""

    first: int  # its lowest and highest index
    last: int

    @property
    def span(self) -> int:
        return self.last - self.first + 1

    def number(self, job: int, index: int) -> int:
        return job + (index - self.first + 1) % self.span

    def index(self, job: int, number: int) -> int | None:
        return self.first + (number - job - 1) % self.span if 0 <= number - job < self.span else None


class JobSpec(Struct, omit_defaults=True):
    """Text that reaches a task is bytes, so that it arrives as it was given."""

    parts: list[Part]
    name: str = ""
    group: str | None = None
    nice: int = 5
    cwd: bytes = b"/"
    env: bytes = b""  # the submitter's, which many jobs share; see pack_env
    variables: bytes = b""  # this job's own, which go over those
    umask: int = 0o077
    stdin: bytes | None = None  # a path
    array: Ranges | None = None
    items: bytes | None = None  # a line for each task, apart by newlines
    upload: Upload | None = None  # in place of `items`
    service: bool = False
    max_running: int | None = None
    max_failures: int | None = None
    retries: int = 0
    grace_s: float = 10
    after: list[int] = []
    key: str | None = None
    shell: bool = False  # each part's command is `/bin/sh -c TEXT`, and bash runs it where there is one
    rlimits: tuple[int, ...] = ()  # the submitter's soft limits; see `rlimits`
    input: bytes | None = None  # the standard input of each task
    live_input: bool = False  # the submitter sends that while they run
    after_any: list[int] = []
    after_failure: list[int] = []
    after_each: list[int] = []
    hold: bool = False
    begin_at: float | None = None  # Unix time
    begin_in_s: float | None = None  # or so long after the master has it
    warn: Warn | None = None
    requeues: int = 0
    notify: bytes | None = None  # shell text
    notify_on: list[str] = []
    output: bytes | None = None  # see `patterns`
    error: bytes | None = None
    terminal: Window | None = None
    labels: dict[str, str] = {}
    script: bytes | None = None  # a copy of it runs in place of the command's first word
    setup: bytes | None = None  # text for bash, which then becomes the command
    led: bool = False  # a gang whose first task alone runs the command; the others keep places for its steps
    numbered: bool = False  # each task of the array takes up a job number; see `Numbering`
    open_mode: OpenMode | None = None

    @property
    def dependencies(self) -> set[int]:
        return {*self.after, *self.after_any, *self.after_failure, *self.after_each}

    @property
    def is_array(self) -> bool:
        return not (self.array is None and self.items is None and self.upload is None)


def job_id(number: int) -> str:
    return f"J.{number}"


def job_number(job: str | int) -> int:
    match = re.fullmatch(r"(?:[Jj]\.)?([0-9]{1,15})", str(job).strip())
    if not match:
        raise BadInput(f"{job!r} is not a job id; write it like J.12 or 12")
    return int(match[1])


def job_of_folder(folder: str) -> int:
    """A job's output lies in a folder named CLUSTER-JOB-TIME. 0 for any other name."""
    match = re.match(r"\w+-([0-9]{1,15})-", folder)
    return int(match[1]) if match else 0


def job_numbers(jobs: object) -> list[int]:
    """From one job or several, each a number, an id or a handle."""
    several = jobs if isinstance(jobs, Iterable) and not isinstance(jobs, str) else [jobs]
    return [job_number(str(job)) for job in several]


def pack_env(env: Mapping[bytes, bytes]) -> bytes:
    return b"".join([b"%b=%b\0" % pair for pair in env.items()])


def unpack_env(packed: bytes) -> dict[bytes, bytes]:
    pairs = (entry.partition(b"=") for entry in packed.split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def threads(cores: float) -> bytes:
    """The value of THREAD_VARIABLES."""
    return b"%d" % math.ceil(cores)


def require(condition: object, message: str) -> None:
    if not condition:
        raise BadInput(message)


def check_name(what: str, name: str) -> None:
    if not re.fullmatch(r"\w[\w.@+$-]{0,99}", name):
        raise BadInput(f"{name[:120]!r} cannot name {what}; use up to 100 letters, digits and _ . - @")


def check_pairs(what: str, pairs: Mapping[str, str]) -> None:
    require(len(pairs) <= 200, f"{what} has at most 200 pairs")
    for key, value in pairs.items():
        ok = re.fullmatch(r"[^,=]{1,200}=[^,]{0,200}", f"{key}={value}") and "=" not in key
        require(ok and (key + value).isprintable(), f"{what} {key[:50]!r} must be short text with no comma")


def check_resources(resources: list[Triple], most: int) -> None:
    require(len(resources) <= most, f"at most {most:,} resource ids can be named, not {len(resources):,}")
    for kind, id_, amount in resources:
        require(0 < len(kind) <= 100 and kind.isprintable(), f"{kind[:120]!r} cannot name a resource")
        require(0 < len(id_) <= 100 and id_.isprintable(), f"{id_[:120]!r} cannot be the id of a {kind}")
        ok = math.isfinite(amount) and amount < 1e15 and millionths(amount) > 0
        require(ok, f"the amount of {kind} must be above 0 and below 1e15, not {amount:g}")


def check_nice(nice: int) -> None:
    require(0 <= nice <= 9, f"nice is from 0 (first) to 9, not {nice}")


def check_time_limit(seconds: float | None) -> None:
    require(seconds is None or 0 < seconds < _LONGEST_S, "a time limit is above 0 and under ten years")


def check_at_least_one(what: str, count: int | None) -> None:
    require(count is None or 1 <= count < indexes.LARGEST, f"{what} must be at least 1")


def check_input(data: bytes) -> None:
    require(
        len(data) <= limits.STORED_INPUT_BYTES,
        f"standard input that is kept with a job is at most {limits.STORED_INPUT_BYTES // limits.MIB} MiB; "
        "save it to a file for --stdin FILE, or pipe it to `gridden run`",
    )


def check_job(spec: JobSpec) -> None:
    require(0 < len(spec.parts) <= limits.JOB_PARTS, f"a job has from 1 to {limits.JOB_PARTS:,} parts")
    for part in spec.parts:
        _check_part(part)
    count = sum(part.count for part in spec.parts)
    require(count <= limits.GANG_TASKS, f"a gang has at most {limits.GANG_TASKS:,} tasks; use an array")
    check_command_size((arg for part in spec.parts for arg in part.argv), len(spec.env) + len(spec.variables))
    require(
        len(spec.name) <= 200 and len(spec.key or "") <= 1000, "a name has at most 200 letters, a key 1,000"
    )
    if spec.group is not None:
        check_name("a group", spec.group)
    check_path(spec.cwd)
    check_path(spec.stdin or b"/")
    for pattern in (spec.output, spec.error):
        if pattern is not None:
            patterns.check(pattern)
    if spec.terminal:
        _check_terminal(spec, count)
    check_nice(spec.nice)
    check_at_least_one("--max-running", spec.max_running)
    check_at_least_one("--max-failures", spec.max_failures)
    require(0 <= spec.retries <= 1_000_000, "--retries is from 0 to 1,000,000")
    require(0 <= spec.grace_s < _LONGEST_S, "--grace is from 0 to ten years")
    require(0 <= spec.umask <= 0o777, "a umask is from 0 to 0o777")
    _check_start(spec)
    for part in spec.parts:
        if part.per_machine is not None:
            _check_per_machine(spec, part, part.per_machine)
    if spec.warn or spec.requeues:
        _check_checkpoints(spec)
    if spec.notify is not None or spec.notify_on:
        _check_notify(spec)
    require(rlimits.are_valid(spec.rlimits), "those are no resource limits")
    check_input(spec.input or b"")
    if spec.labels or spec.led or spec.numbered or spec.open_mode or spec.script is not None or spec.setup:
        _check_rare_options(spec)
    if spec.is_array:
        _check_array(spec, count)
    elif spec.max_running and not spec.service:
        require(spec.max_running >= count, "a gang starts whole; --max-running is for arrays")


def _check_rare_options(spec: JobSpec) -> None:
    size = sum(len(name) + len(text) + 1 for name, text in spec.labels.items())
    require(
        size <= limits.LABELS_BYTES, f"a job's labels have at most {limits.LABELS_BYTES:,} letters in all"
    )
    for name in spec.labels:
        check_name("a label", name)
    require(len(spec.script or b"") <= limits.SCRIPT_BYTES, "a script is at most 4 MiB")
    require(spec.script is None or spec.script.startswith(b"#!"), "a script must begin with a #! line")
    require(not (spec.script and spec.shell), "a script needs a command: its name, and its arguments")
    setup = spec.setup or b""
    require(len(setup) < limits.VALUE_BYTES and b"\0" not in setup, "the text of setup cannot be run")
    require(spec.open_mode in (None, *get_args(OpenMode)), "open_mode is append or truncate")
    require(not spec.led or (len(spec.parts) == 1 and not spec.service), "led is for a gang of one part")
    if spec.numbered:
        require(spec.array, "numbered is for an array of indexes")
        span = spec.array[-1][1] - spec.array[0][0] if spec.array else 0
        require(
            span < limits.NUMBERED_SPAN,
            f"its indexes must lie within {limits.NUMBERED_SPAN - 1:,} of each other",
        )


def check_argv(argv: list[bytes]) -> None:
    require(argv and argv[0], "there is no command to run")
    require(not any(b"\0" in arg for arg in argv), "an argument cannot hold a NUL byte")


def check_command_size(args: Iterable[bytes], env_bytes: int) -> None:
    size = env_bytes + sum(len(arg) + 1 for arg in args)
    require(size <= limits.COMMAND_BYTES, "the command and its environment are over 2 MiB")


def check_path(path: bytes) -> None:
    if not (path[:1] == b"/" and b"\0" not in path and len(path) < 4096):
        raise BadInput(f"{path[:99]!r} is no full path")


def check_window(window: Window | None) -> None:
    require(all(0 <= side < 2**16 for side in window or ()), "that is not the size of a terminal")


def _check_terminal(spec: JobSpec, count: int) -> None:
    check_window(spec.terminal)
    require(
        (count == 1 or spec.led) and not (spec.is_array or spec.service),
        "--pty is for a job of one task; `gridden exec JOB --task INDEX --pty` enters any other",
    )
    require(
        not (spec.output or spec.error or spec.stdin or spec.input or spec.live_input),
        "with --pty the terminal is the task's input and output; leave out --stdin, --output and --error",
    )


def check_signal(number: int) -> None:
    require(1 <= number <= 64, f"a signal's number is from 1 to 64, not {number}")


def check_reach(reach: str) -> None:
    require(
        reach in get_args(Reach), f"a signal reaches one of {', '.join(get_args(Reach))}; not {reach[:50]!r}"
    )


def _check_per_machine(spec: JobSpec, part: Part, each: int) -> None:
    check_at_least_one("--per-machine", each)
    require(
        not (spec.is_array or spec.service), "--per-machine is for a gang, and not for an array or a service"
    )
    require(len(spec.parts) == 1, "--per-machine is for a gang of one part")
    require(part.count % each == 0, f"--count {part.count} is no multiple of --per-machine {each}")


def _check_start(spec: JobSpec) -> None:
    if dependencies := spec.dependencies:
        require(len(dependencies) <= limits.PAGE_ROWS, f"a job waits for at most {limits.PAGE_ROWS:,} others")
        for both in set(spec.after_failure) & {*spec.after, *spec.after_each}:
            raise BadInput(f"it could never run, since {job_id(both)} cannot both succeed and fail")
        require(spec.is_array or not spec.after_each, "--after-each is between arrays; use --after")
    require(0 <= (spec.begin_in_s or 0) < _LONGEST_S, "--begin is at most ten years from now")
    require(0 <= (spec.begin_at or 0) < 1e11, "that is no time for --begin")


def _check_checkpoints(spec: JobSpec) -> None:
    require(0 <= spec.requeues <= 1_000_000, "--requeue is from 0 to 1,000,000")
    if spec.warn:
        check_signal(spec.warn.signal)
        limits_s = [part.time_limit_s for part in spec.parts if part.time_limit_s]
        require(limits_s, "--signal warns of a time limit; give one with --time-limit")
        require(0 <= spec.warn.before_s < min(limits_s), "the time of --signal must be under the time limit")


def _check_notify(spec: JobSpec) -> None:
    text = spec.notify or b""
    require(text.strip(), "there is nothing to notify with; give shell text to --notify")
    require(len(text) < limits.VALUE_BYTES and b"\0" not in text, "the text of --notify cannot be run")
    for event in set(spec.notify_on).difference(NOTIFY_EVENTS):
        raise BadInput(f"--notify-on takes {', '.join(NOTIFY_EVENTS)}, and not {event[:50]!r}")


def _check_part(part: Part) -> None:
    check_argv(part.argv)
    check_at_least_one("--count", part.count)
    check_resources(part.resources, limits.TASK_RESOURCES)
    check_pairs("envhard", part.envhard)
    check_pairs("envsoft", part.envsoft)
    check_time_limit(part.time_limit_s)
    require(
        len(part.among) + len(part.not_on) <= limits.PAGE_ROWS, "--on and --not-on name too many machines"
    )
    require(part.resources or not part.exclusive, "--exclusive needs a task that asks for something")
    if part.gpu_model or part.gpu_mem_mib:
        require(len(part.gpu_model) <= 100 and part.gpu_model.isprintable(), "--gpu-model is a short text")
        require(0 <= part.gpu_mem_mib < indexes.LARGEST, "--gpu-mem is too large")
        require(
            any(kind == "GPU" for kind, _, _ in part.resources),
            "--gpu-model and --gpu-mem choose among cards; ask for one with --gpus",
        )
    if part.ingress:
        domain, location = part.ingress.domain, part.ingress.location
        label = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
        ok = len(domain) <= 200 and re.fullmatch(rf"{label}(?:\.{label})*", domain)
        require(ok, f"{domain[:200]!r} is not a domain; write it like app.example.org")
        ok = re.fullmatch(r"/[A-Za-z0-9_.~/-]{0,200}", location)
        require(ok, f"{location[:200]!r} is not a location; use / and then letters, digits and _ . ~ - /")
        require(
            any(kind == "PORT" for kind, _, _ in part.resources), "an ingress needs a port: add --ports 1"
        )


def _check_array(spec: JobSpec, count: int) -> None:
    require((spec.array, spec.items, spec.upload).count(None) == 2, "give --array or --each-line, not both")
    require(count == 1, "an array's tasks are independent and a gang's start together; choose one")
    require(spec.parts[0].resources, "an array's tasks must ask for something, or all would start at once")
    require(not spec.service, "a service cannot be an array; give its number of copies with --count")
    if spec.array is not None:
        require(spec.array and indexes.rising(spec.array), "an array's indexes must rise, from 0 or more")
        indexes.check_size(indexes.size(spec.array))
    elif spec.items is not None:
        indexes.check_size(lines.count(spec.items))
        lines.check(spec.items)
    elif spec.upload:
        upload = spec.upload
        require(
            len(upload.token) < 100 and len(upload.digest) < 50 and upload.count > 0,
            "that is not an upload of lines",
        )
        indexes.check_size(spec.upload.count)
