"""Submits a script."""

import os
import sys

from gridden import Job, Options, stdio
from gridden_core import indexes, limits
from gridden_core.errors import BadInput
from gridden_core.indexes import Ranges
from gridden_core.jobs import job_numbers
from gridden_slurm import directives, filenames, ids, job_options, requests, states, variables
from gridden_slurm.arguments import Given, Syntax
from gridden_slurm.errors import USAGE, Failure, insist
from gridden_slurm.site import Site

SYNTAX = Syntax(
    "sbatch [OPTION]... [SCRIPT [ARGUMENT]...]",
    job_options.HONOURED
    + """a:array= e:error= export= ignore-pbs i:input= no-requeue open-mode= o:output= parsable requeue
    test-only W:wait wrap=""",
    job_options.HARMLESS + "get-user-env? kill-on-invalid-dep=",
    job_options.REFUSED + "batch= export-file=",
    USAGE,
)
_MOST_MEMBERS = 1000  # of an array of several nodes


def run(words: list[str]) -> int:
    typed, command = SYNTAX.read(words)
    script = _script(typed, command)
    command = command or ["wrap" if "wrap" in typed else "sbatch"]
    written = [] if "wrap" in typed else _directives(script, typed)
    given = job_options.layered([*written, job_options.from_variables("SBATCH_"), typed])
    insist("wrap" in typed or "wrap" not in given, "--wrap belongs on the command line, and not in a script")
    variables.forget_own_job()
    site = Site()
    name = given.get("job-name") or os.path.basename(command[0])
    request = requests.translate(given, name, site)
    options = request.options | _surroundings(given, request, script) | {"script": script}
    if "test-only" in given:
        options |= {"hold": True, "notify": None, "notify_on": None}
    if "array" not in given:
        jobs = [requests.submit(site, command, options | _files(given, site, None))]
    else:
        jobs = _submit_array(given, site, command, options)
    if "test-only" in given:
        for job in reversed(jobs):
            requests.take_back(job)
        stdio.say(f"sbatch: the job could run in partition {request.partition}")
        return 0
    if "parsable" in given:
        stdio.lines([str(jobs[0].number)])
    elif "quiet" not in given:
        stdio.lines([f"Submitted batch job {jobs[0].number}"])
    return _wait(site, jobs) if "wait" in given else 0


def _script(typed: Given, command: list[str]) -> bytes:
    if "wrap" in typed:
        insist(not command, "Script arguments not permitted with --wrap option")
        return b"#!/bin/sh\n" + os.fsencode(typed["wrap"]) + b"\n"
    try:
        with open(command[0], "rb") if command else sys.stdin.buffer as file:
            script = file.read(limits.SCRIPT_BYTES + 1)
    except OSError as error:
        raise Failure(f"Unable to open file {command[0] if command else 'stdin'}: {error.strerror}") from None
    insist(len(script) <= limits.SCRIPT_BYTES, "a script is at most 4 MiB")
    directives.check(script)
    return script


def _directives(script: bytes, typed: Given) -> list[Given]:
    found = []
    for number, line in directives.lines(script):
        try:
            given, others = SYNTAX.read(directives.words(line))
            insist(others[:1] not in (["hetjob"], ["packjob"]), "gridden cannot honour a heterogeneous job")
            insist(not others, f"Invalid directive found in batch script: {' '.join(others)[:50]}", USAGE)
        except Failure as error:
            raise Failure(f"line {number}: {error}", error.code) from None
        found.append(given)
    if not (found or "ignore-pbs" in typed):
        for mark in (b"#PBS", b"#BSUB"):
            insist(
                not any(directives.lines(script, mark)),
                f"gridden cannot honour {mark.decode()} lines; write them as #SBATCH, or give --ignore-pbs",
            )
    return found


def _surroundings(given: Given, request: requests.Request, script: bytes) -> Options:
    takes_all, named = variables.exported(given.get("export", ""))
    env = named | variables.of_request(given, request)
    if "export" in given:
        env["SLURM_EXPORT_ENV"] = given["export"]
    mode = given.get("open-mode", "truncate").lower()
    insist(mode[:1] in ("a", "t"), "Invalid --open-mode specification; it is append or truncate", USAGE)
    if "open-mode" in given:
        env["SLURM_OPEN_MODE"] = mode[0]
    insist("%" not in given.get("input", ""), "gridden cannot honour a pattern in --input")
    folder, logs_in = (
        os.path.abspath(given.get("chdir", ".")),
        not takes_all and "NIL" not in given["export"].upper(),
    )
    return {
        "cwd": folder,
        "env": env,
        "clean_env": not takes_all,
        "setup": variables.setup_of_script(given, request, script, named if logs_in else None),
        "stdin": os.path.join(folder, given["input"]) if "input" in given else None,
        "open_mode": "append" if mode[0] == "a" else "truncate",
    }


def _files(given: Given, site: Site, array: dict[str, int] | None) -> Options:
    def pattern(text: str) -> str:
        return os.devnull if text == "none" else filenames.for_gridden(text, site.status.you, array)

    default = "slurm-%j.out" if array is None else "slurm-%A_%a.out"
    return {
        "output": pattern(given.get("output") or default),
        "error": pattern(given["error"]) if given.get("error") else None,
    }


def _submit_array(given: Given, site: Site, command: list[str], options: Options) -> list[Job]:
    text, has_most, most = given["array"].strip("[]").partition("%")
    try:
        ranges = indexes.parse(text.strip("[]"))
        if has_most and not (most.isdecimal() and len(most) < 10):
            raise BadInput("a number must follow %")
    except BadInput as error:
        raise Failure(f"Batch job submission failed: Invalid job array specification: {error}") from None
    options = options | {"env": {**(options["env"] or {}), **variables.of_array(ranges)}}
    if options.get("led"):
        return _submit_members(given, site, command, options, ranges, int(most or 0))
    options |= {"array": text.strip("[]"), "numbered": True, "max_running": int(most or 0) or None}
    return [requests.submit(site, command, options | _files(given, site, {}))]


def _submit_members(
    given: Given, site: Site, command: list[str], options: Options, ranges: Ranges, most: int
) -> list[Job]:
    """A job for each task. To keep within `most`, each waits for an earlier one."""
    insist(
        indexes.size(ranges) <= _MOST_MEMBERS,
        f"an array of several nodes has at most {_MOST_MEMBERS:,} tasks",
    )
    insist(
        "after_each" not in options,
        "gridden cannot honour --dependency=aftercorr in an array of several nodes",
    )
    jobs: list[Job] = []
    for index in indexes.walk(ranges):
        parent = {"A": jobs[0].number} if jobs else {}
        env = {"SLURM_ARRAY_TASK_ID": index, "SLURM_ARRAY_JOB_ID": parent.get("A", "")}
        own = _files(given, site, {"a": index} | parent) | {
            "env": {**(options["env"] or {}), **env},
            "labels": {**(options["labels"] or {}), ids.MEMBER: f"{parent.get('A', '')}_{index}"},
        }
        if 0 < most <= len(jobs):
            own["after_any"] = [*job_numbers(options.get("after_any") or ()), jobs[-most]]
        jobs.append(requests.submit(site, command, options | own))
    return jobs


def _wait(site: Site, jobs: list[Job]) -> int:
    """The highest exit code; 1 for an end without one."""
    if all(it.state == "success" for it in site.client.wait(jobs)):
        return 0
    return max(
        1, *(int(states.exit_code(it).partition(":")[0]) for it in site.client.entries(jobs, ended_since=0))
    )
