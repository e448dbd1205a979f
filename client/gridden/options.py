"""From a command, or a job file, and options to the job that the master is sent."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from gridden import items as item_files
from gridden.parts import ONE_CORE, ingress, request, shell_argv, signal_number
from gridden.surroundings import Surroundings, surroundings
from gridden_core import indexes, limits
from gridden_core.errors import BadInput, hint
from gridden_core.jobs import (
    JobSpec,
    OpenMode,
    Part,
    Reach,
    Warn,
    Window,
    check_input,
    check_reach,
    job_numbers,
    pack_env,
    require,
)
from gridden_core.resources import ANY, CORE
from gridden_core.units import parse_size, parse_time

if TYPE_CHECKING:
    from gridden.moments import Moment

_WARN_BEFORE_S = 60
Text = str | bytes | os.PathLike[str]
Command = Sequence[Text | int]


class Options(TypedDict, total=False):
    """The options of `gridden submit`, which docs/jobs.md explains. None is the same as leaving one out."""

    shell: str | bytes | None
    file: Text | None
    cpus: float | None
    mem: str | int | None
    gpus: float | None
    gpu_model: str | None
    gpu_mem: str | int | None
    ports: int | None
    resources: Mapping[str, float] | None
    array: str | Iterable[int] | None
    each_line: Text | None
    items: Iterable[Text] | None
    max_running: int | None
    max_failures: int | None
    count: int | None
    service: bool | None
    ingress: str | None
    name: str | None
    group: str | None
    nice: int | None
    on: str | Iterable[str] | None
    not_on: str | Iterable[str] | None
    per_machine: int | None
    exclusive: bool | None
    envhard: Mapping[str, str] | None
    envsoft: Mapping[str, str] | None
    time_limit: str | float | None
    grace: str | float | None
    retries: int | None
    after: object  # a job or its id, or several
    after_any: object
    after_failure: object
    after_each: object
    hold: bool | None
    begin: "Moment | None"
    signal: str | int | None
    requeue: int | None
    notify: str | bytes | None
    notify_on: str | Iterable[str] | None
    cwd: Text | None
    env: Mapping[str, Text | int] | None
    clean_env: bool | None
    stdin: Text | None
    input: str | bytes | None
    key: str | None
    output: Text | None
    error: Text | None
    pty: Window | bool | None
    labels: Mapping[str, str] | None
    # The command has no options for these, which docs/python.md explains.
    script: str | bytes | None
    setup: str | bytes | None
    led: bool | None
    numbered: bool | None
    open_mode: OpenMode | None
    signal_reach: Reach | None


def job_spec(command: Command | None = None, **options: Unpack[Options]) -> JobSpec:
    """A job for `Client.submit_many`. It takes this process's directory, environment and limits as they are now."""
    return spec_in(surroundings(), command, options)


def spec_in(here: Surroundings, command: Command | None, options: Options) -> JobSpec:
    for name in options.keys() - Options.__annotations__.keys():
        raise BadInput(f"there is no option {name}{hint(name, Options.__annotations__)}")
    try:
        return _build(here, command, options)
    except (TypeError, ValueError, AttributeError) as error:
        raise BadInput(f"an option has the wrong type ({error}); gridden.Options lists the types") from error


def _build(here: Surroundings, command: Command | None, options: Options) -> JobSpec:
    spec = _base(command, options)
    spec.shell = not command
    for part in spec.parts:
        _override_part(part, options)
    for name in (
        "name",
        "group",
        "nice",
        "max_running",
        "max_failures",
        "retries",
        "key",
        "service",
        "led",
        "numbered",
        "open_mode",
    ):
        if (value := options.get(name)) is not None:
            setattr(spec, name, value)
    spec.name = spec.name.encode(errors="replace").decode()
    if (grace := options.get("grace")) is not None:
        spec.grace_s = parse_time(grace)
    _set_start(spec, options)
    _set_checkpoints(spec, options)
    for name in ("notify", "script", "setup"):
        if (text := options.get(name)) is not None:
            setattr(spec, name, os.fsencode(text))  # type: ignore[arg-type]
    spec.labels = dict(options.get("labels") or {})
    spec.notify_on = [event.lower() for event in _words(options.get("notify_on"))]
    _set_array(spec, options)
    _set_surroundings(spec, here, options)
    _set_input(spec, here, options)
    spec.output, spec.error = _pattern(options.get("output")), _pattern(options.get("error"))
    spec.terminal = window_of(options.get("pty"))
    return spec


def _base(command: Command | None, options: Options) -> JobSpec:
    shell, file = options.get("shell"), options.get("file")
    given = bool(command) + (shell is not None) + (file is not None)
    require(given, "there is nothing to run; give -- COMMAND or --shell TEXT")
    require(given == 1, "give only one of -- COMMAND, --shell TEXT and -f FILE")
    if file is not None:
        from gridden import jobfile

        return jobfile.read(os.fsdecode(file))
    return JobSpec([Part(argv_of(command, shell), [ONE_CORE])])


def argv_of(command: Command | None, shell: str | bytes | None) -> list[bytes]:
    require(
        not isinstance(command, str | bytes), "a command is a list of words; for a shell's text use shell="
    )
    return list(map(_bytes, command or ())) if shell is None else shell_argv(shell)


def packed_variables(env: Mapping[str, Text | int] | None) -> bytes:
    variables = {os.fsencode(name): _bytes(value) for name, value in (env or {}).items()}
    for name, value in variables.items():
        require(
            name and b"=" not in name and b"\0" not in name + value,
            f"{name!r} cannot be a variable, as given",
        )
    return pack_env(variables)


def _pattern(given: Text | None) -> bytes | None:
    """Its braces are often quoted, and a ~ with them."""
    if given is None:
        return None
    if slurms := re.search(r"%\d*[jAax](?![0-9A-Za-z])", os.fsdecode(given)):
        raise BadInput(
            f"{slurms[0]} is Slurm's; a file's name takes {{job}}, {{name}}, {{index}} and {{attempt}}"
        )
    return os.path.expanduser(os.fsencode(given))


def window_of(pty: Window | bool | None) -> Window | None:
    return (24, 80) if pty is True else pty or None


def _bytes(value: Text | int) -> bytes:
    return os.fsencode(str(value) if isinstance(value, int | float) else value)


def _override_part(part: Part, options: Options) -> None:
    cpus, mem = options.get("cpus"), options.get("mem")
    amounts = {
        "CPU": cpus and (max(round(cpus * CORE), 1) if 0 < cpus < 1e9 else cpus),
        "MEM": None if mem is None else parse_size(mem),
        "GPU": options.get("gpus"),
        "PORT": options.get("ports"),
    }
    for kind, amount in [*amounts.items(), *(options.get("resources") or {}).items()]:
        if amount is not None:
            part.resources = [triple for triple in part.resources if triple[0].upper() != kind.upper()]
            part.resources += request(kind, ANY, amount)
    if options.get("gpu_model") or options.get("gpu_mem"):
        part.gpu_model, part.gpu_mem_mib = (
            options.get("gpu_model") or "",
            parse_size(options.get("gpu_mem") or 0),
        )
        if options.get("gpus") is None and not any(kind == "GPU" for kind, _, _ in part.resources):
            part.resources += request("GPU", ANY, 1)
    if (count := options.get("count")) is not None:
        part.count = count
    if (time_limit := options.get("time_limit")) is not None:
        part.time_limit_s = parse_time(time_limit)
    if names := _words(options.get("on")):
        part.on, part.among = (names[0], []) if len(names) == 1 else (None, names)
    part.not_on, part.per_machine = _words(options.get("not_on")), options.get("per_machine")
    part.exclusive = bool(options.get("exclusive"))
    part.envhard |= options.get("envhard") or {}
    part.envsoft |= options.get("envsoft") or {}
    if (address := options.get("ingress")) is not None:
        domain, slash, path = address.partition("/")
        part.ingress = ingress(domain, slash + path)
        if options.get("ports") is None and not any(kind == "PORT" for kind, _, _ in part.resources):
            part.resources += request("PORT", ANY, 1)


def _words(given: str | Iterable[str] | None) -> list[str]:
    """From one or several lists with commas."""
    text = given if isinstance(given, str) else ",".join(given or ())
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(","))))) if text else []


def _set_start(spec: JobSpec, options: Options) -> None:
    for name in ("after", "after_any", "after_failure", "after_each"):
        if jobs := options.get(name):
            setattr(spec, name, job_numbers(jobs))
    spec.hold = bool(options.get("hold"))
    if (begin := options.get("begin")) is not None:
        from datetime import datetime

        from gridden import moments

        found = moments.parse(begin, datetime.now(), ahead=True)
        if isinstance(found, datetime):
            spec.begin_at = max(found.timestamp(), 0)
        else:
            spec.begin_in_s = found.total_seconds()


def _set_checkpoints(spec: JobSpec, options: Options) -> None:
    spec.requeues = options.get("requeue") or 0
    if (warning := options.get("signal")) is not None:
        name, at, before = str(warning).partition("@")
        check_reach(reach := options.get("signal_reach") or "handlers")
        spec.warn = Warn(signal_number(name), parse_time(before) if at else _WARN_BEFORE_S, reach)


def _set_array(spec: JobSpec, options: Options) -> None:
    array, path, items = options.get("array"), options.get("each_line"), options.get("items")
    if isinstance(array, str) and "%" in array:
        array, _, most = array.partition("%")
        require(
            most.strip().isdecimal() and len(most) < 16, f"--array takes a number after %, not {most[:50]!r}"
        )
        require(
            spec.max_running in (None, int(most)), f"--max-running is not the %{most} of --array; give one"
        )
        spec.max_running = int(most)
    if array is not None:
        spec.array = indexes.of(array)
    if path is not None:
        require(items is None, "give each_line or items, not both")
        spec.items = item_files.read(os.fsdecode(path))
    elif items is not None:
        require(not isinstance(items, str | bytes), "items is a list of lines, not one text")
        lines = list(map(_bytes, items))
        spec.items = b"\n".join(lines)
        require(spec.items.count(b"\n") + 1 == len(lines), "there must be items, and none may hold a newline")


def _set_surroundings(spec: JobSpec, here: Surroundings, options: Options) -> None:
    spec.cwd, spec.umask = _absolute(here, options.get("cwd") or ""), here.umask
    spec.rlimits = here.rlimits
    spec.env = b"" if options.get("clean_env") else here.env
    has_pwd = spec.env.startswith(b"PWD=") or b"\0PWD=" in spec.env
    spec.variables = (pack_env({b"PWD": spec.cwd}) if has_pwd else b"") + packed_variables(options.get("env"))


def _set_input(spec: JobSpec, here: Surroundings, options: Options) -> None:
    stdin, data = options.get("stdin"), options.get("input")
    require(not (stdin and data is not None), "give stdin or input, not both")
    if stdin == "-":
        require(
            options.get("each_line") != "-", "--each-line - and --stdin - cannot both read standard input"
        )
        data = sys.stdin.buffer.read(limits.STORED_INPUT_BYTES + 1)
    elif stdin:
        spec.stdin = _absolute(here, stdin)
        if spec.stdin.startswith((b"/dev/fd/", b"/dev/std", b"/proc/")):
            raise BadInput("--stdin FILE is opened on the task's machine; to send a pipe, write --stdin -")
    if data:
        spec.input = os.fsencode(data)
        check_input(spec.input)


def _absolute(here: Surroundings, path: Text) -> bytes:
    given = os.fsencode(Path(os.fsdecode(path))) if path else b"."
    if given.startswith(b"/"):
        return given
    if here.cwd is None:
        raise BadInput("the current directory no longer exists; change to another")
    return here.cwd if given == b"." else os.path.join(here.cwd, given)
