"""The kinds of job. All that tells one from another is here, and `base.Kind` lists what can differ."""

from gridden_core import indexes
from gridden_core.indexes import Ranges
from gridden_core.jobs import JobSpec
from gridden_master.model.kinds.array import Array
from gridden_master.model.kinds.base import Kind
from gridden_master.model.kinds.chained import ChainedArray
from gridden_master.model.kinds.gang import Gang
from gridden_master.model.kinds.led import LedGang
from gridden_master.model.kinds.notice import Notice
from gridden_master.model.kinds.service import Service
from gridden_master.model.kinds.single import Single
from gridden_master.model.kinds.step import GridStep
from gridden_master.model.state import Job

_BY_NAME: dict[str, type[Kind]] = {"task": Single, "array": Array, "gang": Gang, "service": Service}


def task_ranges(spec: JobSpec) -> Ranges:
    count = spec.upload.count if spec.upload else sum(part.count for part in spec.parts)
    return spec.array or [(1, count, 1)]


def name_of(spec: JobSpec) -> str:
    if spec.service:
        return "service"
    return "array" if spec.is_array else "gang" if indexes.size(task_ranges(spec)) > 1 else "task"


def of(job: Job) -> Kind:
    if job.facts.step:
        return GridStep(job)
    if job.facts.notifies:
        return Notice(job)
    if job.spec.led and job.facts.kind == "gang":
        return LedGang(job)
    return ChainedArray(job) if job.spec.after_each else _BY_NAME[job.facts.kind](job)
