"""A job as users are told of it."""

from gridden_core.jobs import job_id
from gridden_core.records import JobInfo, Usage
from gridden_core.units import some
from gridden_master.model import holds
from gridden_master.model.holds import Hold
from gridden_master.model.records import Summary
from gridden_master.model.state import Job


def job_info(job: Job | Summary, own: bool) -> JobInfo:
    facts, status, tally = job.facts, job.status, job.tally
    gpu_sum, gpu_readings = job.gpu_use if isinstance(job, Job) else (0, 0)
    gpu_readings += tally.gpu_readings
    gpu_percent = (gpu_sum + tally.gpu_percent_sum) / gpu_readings if gpu_readings else None
    peak_mem_mb = tally.peak_mem_mb or (None if tally.run_seconds else 0)
    other_after = {key: list(map(job_id, numbers)) for key, numbers in facts.other_after.items()}
    return JobInfo(
        id=job_id(facts.number),
        name=facts.name,
        owner=facts.owner,
        group=facts.group,
        nice=status.nice,
        state=status.state,
        counts=tally.counts,
        submitted=facts.submitted,
        started=status.first_started or status.started,
        ended=status.ended,
        reason=_reason(job),
        kind=facts.kind,
        command=facts.command if own else "",
        resources=facts.resources,
        time_limit=time_limit_s(job),
        max_running=status.max_running,
        after=list(map(job_id, facts.after)),
        usage=Usage(tally.run_seconds, tally.cpu_seconds, peak_mem_mb, gpu_percent),
        held=bool(status.held or status.held_by) and not status.ended,
        gpu_model=facts.gpu_model,
        gpu_mem_mb=facts.gpu_mem_mib or None,
        cwd=path_text(facts.cwd, own),
        machines=machines_of(job),
        begin=facts.begin,
        after_any=other_after.get("any", []),
        after_failure=other_after.get("failure", []),
        after_each=other_after.get("each", []),
        output=path_text(facts.output, own),
        error=path_text(facts.error, own),
        labels=facts.labels,
    )


def time_limit_s(job: Job | Summary) -> float | None:
    changed = job.status.time_limit_s
    return job.facts.time_limit_s if changed is None else changed or None


def path_text(path: bytes | None, own: bool) -> str:
    return path.decode(errors="backslashreplace") if path and own else ""


def machines_of(job: Job | Summary) -> list[str]:
    if not isinstance(job, Job) or job.status.ended:
        return sorted(job.tally.machines)
    return sorted({task.machine for task in job.tasks.values() if task.machine and task.state == "running"})


def _reason(job: Job | Summary) -> str:
    if job.status.stop:
        return job.status.stop.text
    if not isinstance(job, Job) or job.status.ended:
        return ""
    match holds.on_job(job):
        case Hold.RESTORED:
            return "it is held since a restore"
        case Hold.BY_HAND:
            return f"it is held by {job.status.held_by}"
        case Hold.BEGIN:
            return "its --begin time has not come"
    if job.blockers:
        return f"it runs after {some(map(job_id, sorted(job.blockers)))}"
    return "it has reached its --max-running" if job.tally.counts["waiting"] and holds.room(job) <= 0 else ""
