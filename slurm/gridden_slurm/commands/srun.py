"""Runs a step: in the job that it is called from, or in one of its own."""

import os

from gridden import Entry, stdio
from gridden_slurm import ids, job_options, steps
from gridden_slurm.arguments import Given, Syntax
from gridden_slurm.errors import USAGE, Failure, insist
from gridden_slurm.site import Site

SYNTAX = Syntax(
    "srun [OPTION]... COMMAND [ARGUMENT]...",
    job_options.HONOURED
    + """e:error= exact export= external-launcher I:immediate? i:input= jobid= K:kill-on-bad-exit? l:label mpi=
    open-mode= o:output= overlap pty r:relative= u:unbuffered W:wait= whole""",
    job_options.HARMLESS
    + """accel-bind= cpu-bind|cpu_bind= X:disable-status msg-timeout= E:preserve-env quit-on-interrupt
    resv-ports? slurmd-debug= T:threads=""",
    job_options.REFUSED
    + "bcast? epilog= het-group= multi-prog Z:no-allocate prolog= task-epilog= task-prolog= test-only",
    USAGE,
)
_FROM_VARIABLES = {
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SRUN_EXPORT_ENV": "export",
    "SLURM_EXACT": "exact",
    "SLURM_EXTERNAL_LAUNCHER": "external-launcher",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_OVERLAP": "overlap",
    "SLURM_UNBUFFEREDIO": "unbuffered",
}
# These have chosen the nodes of a job of its own, and its one step takes all of those.
_OF_THE_JOB = "nodes nodelist exclude exclusive time gpus gpus-per-node gres ntasks-per-node".split()


def run(words: list[str]) -> int:
    typed, command = SYNTAX.read(words)
    given = {
        name: value for variable, name in _FROM_VARIABLES.items() if (value := os.environ.get(variable))
    } | typed
    if (mpi := given.get("mpi", "none")) == "list":
        stdio.lines(["MPI plugin types are...", "none", "pmi2"])
        return 0
    insist(
        mpi in ("none", "pmi2"),
        f"gridden cannot honour --mpi={mpi[:50]}; it has pmi2 and none. Start Open MPI with mpirun",
    )
    insist(command, "No command given to execute.")
    insist(
        ":" not in command, "gridden cannot honour a heterogeneous step, which is what a lone : means to srun"
    )
    site = Site()
    if job := given.get("jobid") or os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID"):
        entry = _running(site, ids.parse(job))
        return steps.run(given, command, site.client.job(entry.job), entry)
    return _run_in_own_job(given, command, site)


def _running(site: Site, job: ids.JobId) -> Entry:
    if job.tasks:
        found = ids.find(site.client, [job])
    else:
        found = [it for it in site.client.entries([job.number]) if ids.raw(it) == job.number]
    for entry in found:
        if entry.machines:
            return entry
    cause = "Job is pending execution" if found else "Invalid job id specified, or the job has ended"
    raise Failure(f"Unable to confirm allocation for job {job.number}: {cause}")


def _run_in_own_job(given: Given, command: list[str], site: Site) -> int:
    from gridden_slurm import allocations

    given = job_options.layered([given])
    name = given.get("job-name") or os.path.basename(command[0])
    with allocations.held("srun", given, name, command, site) as allocation:
        os.environ.update(allocation.variables)
        own = {option: value for option, value in given.items() if option not in _OF_THE_JOB}
        allocation.exit_code = steps.run(own | {"whole": ""}, command, allocation.job, allocation.entry)
    return allocation.exit_code
