"""A job's figures in words, for the command and the dashboard alike."""

import time

from gridden_core.records import AttemptInfo, JobInfo, TaskInfo
from gridden_core.resources import total
from gridden_core.units import format_size, format_time, plural


def elapsed(record: JobInfo | TaskInfo | AttemptInfo) -> str:
    return format_time(max((record.ended or time.time()) - record.started, 0)) if record.started else ""


def asked_and_used(info: JobInfo) -> dict[str, str]:
    usage, use = info.usage, {}
    cores, mem, gpus = (total(info.resources, kind) for kind in ("CPU", "MEM", "GPU"))
    if usage.run_seconds:
        used = usage.cpu_seconds / usage.run_seconds
        use["CPU"] = f"asked {plural(round(cores / 1024, 3), 'core')}, used {used:.2f} on average"
        peak = (
            f", used {format_size(usage.peak_mem_mb)} at most"
            if usage.peak_mem_mb
            else "; its use was not measured"
        )
        use["memory"] = f"asked {format_size(mem) if mem else 'none'}{peak}"
    if gpus and info.started:
        busy = "unknown" if usage.gpu_percent is None else f"{usage.gpu_percent:.0f}% on average"
        use["GPU"] = f"asked {plural(gpus, 'GPU')}, used {busy}"
    return use
