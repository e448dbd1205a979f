"""An entry's state, reason and exit code, in Slurm's words."""

from gridden import Entry
from gridden_slurm.errors import Failure

CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    "REQUEUED": "RQ",
    # No job ever has one of these, but tools ask for them.
    "SUSPENDED": "S",
    "CONFIGURING": "CF",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "SPECIAL_EXIT": "SE",
    "STOPPED": "ST",
}
UNFINISHED = {"PENDING", "RUNNING", "COMPLETING"}
MIN_JOB_AGE_S = 300  # for so long, squeue still lists a job that has ended

# PSI/J gives up on all jobs when a failed one has a reason that it does not know, such as OutOfMemory.
_FAILURES = {
    "timeout": ("TIMEOUT", "TimeLimit"),
    "oom": ("OUT_OF_MEMORY", "NonZeroExitCode"),
    "lost": ("NODE_FAIL", "NodeDown"),
    "error": ("FAILED", "JobLaunchFailure"),
}
_FAILED = "FAILED", "NonZeroExitCode"
_STOPS = ("user", "requeue", "max_failures", "gang", "grid")
_WAITS = {
    "held": "JobHeldUser",
    "dependency": "Dependency",
    "begin": "BeginTime",
    "max_running": "JobArrayTaskLimit",
}


def in_queue(entry: Entry) -> str:
    match entry.state:
        case "waiting":
            return "PENDING"
        case "running":
            return "COMPLETING" if entry.cause in _STOPS else "RUNNING"
        case "success":
            return "COMPLETED"
        case "stopped":
            return "CANCELLED"
    return _FAILURES.get(entry.result or "", _FAILED)[0]


def in_accounts(entry: Entry) -> str:
    """With no `by UID` after CANCELLED, on which Snakemake would hang."""
    state = in_queue(entry)
    return (
        {"user": "CANCELLED", "requeue": "REQUEUED"}.get(entry.cause, "RUNNING")
        if state == "COMPLETING"
        else state
    )


def reason(entry: Entry) -> str:
    if entry.state == "waiting":
        return _WAITS.get(entry.cause, "Resources")
    if entry.state == "failed":
        return _FAILURES.get(entry.result or "", _FAILED)[1]
    return "DependencyNeverSatisfied" if entry.cause == "dependency" else "None"


def exit_code(entry: Entry) -> str:
    """The code, and the signal."""
    kind, _, number = (entry.result or "").partition(":")
    if entry.state != "failed":
        return "0:0"
    return {"exit": f"{number}:0", "signal": f"0:{number}", "oom": "0:125", "error": "1:0"}.get(kind, "0:0")


def parse(words: list[str]) -> set[str]:
    names = {code: name for name, code in CODES.items()}
    found = {names.get(word.upper(), word.upper()) for word in words}
    for unknown in found - {*CODES, "ALL"}:
        raise Failure(f"Invalid job state specified: {unknown[:50]}; there are {', '.join(CODES)}")
    return set(CODES) if "ALL" in found else found
