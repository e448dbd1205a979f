"""Runs a job's --notify. Each run is a small job of its own, so it is on disk with its event, and starts once."""

import shlex

import msgspec

from gridden_core.jobs import JobSpec, Part
from gridden_master.model import changes, infos, submission
from gridden_master.model.state import Job, State

TIME_LIMIT_S = 300


def send(state: State, job: Job, moment: str) -> None:
    """`moment` is `start` or `end`."""
    spec, wanted = job.spec, job.spec.notify_on or ["end"]
    event = "failure" if moment == "end" and "failure" in wanted and _has_failed(job) else moment
    if event not in wanted or spec.notify is None:
        return
    # The job may have failed for the very lack of its directory.
    enter = b"cd %b 2>/dev/null; " % shlex.quote(spec.cwd.decode("latin-1")).encode("latin-1")
    notice = JobSpec(
        [Part([b"/bin/sh", b"-c", enter + spec.notify], [], time_limit_s=TIME_LIMIT_S)],
        name=f"notify {job.id}",
        group=job.facts.group,
        env=job.environment.packed,
        variables=spec.variables + b"\0GRIDDEN_EVENT=" + event.encode(),
        umask=spec.umask,
        shell=True,
        rlimits=spec.rlimits,
        input=msgspec.json.encode(infos.job_info(job, own=True)) + b"\n",
    )
    key = f"notice:{state.last_job + 1}"
    made = submission.create(state, job.facts.owner, notice, key, {}, notifies=job.number)
    made.kind.prefer([*infos.machines_of(job), *job.tally.machines])
    changes.note(state, job, "notified", f"of its {event}, by {made.id}")


def _has_failed(job: Job) -> bool:
    """Not if it was stopped by hand, or was to run only after a failure."""
    stop = job.status.stop
    is_stranded = (
        stop
        and stop.cause == "dependency"
        and not job.blockers.isdisjoint(job.spec.after + job.spec.after_each)
    )
    return job.status.state == "failed" or bool(is_stranded)
