"""The Python API of gridden. The `gridden` command is built on it.

from gridden import Client

job = Client().submit(["echo", "hello"], cpus=2)
job.wait()
print(job.logs())
"""

from gridden.claims import Rank, Step
from gridden.client import Client
from gridden.console import Completed, Console
from gridden.job import Job
from gridden.options import Options, job_spec
from gridden.throwaway import local_cluster
from gridden_core import VERSION
from gridden_core.consoles import Share
from gridden_core.errors import BadInput, Denied, GriddenError, GridError, NotFound, Unreachable
from gridden_core.records import Entry, JobInfo, MachineInfo, TaskInfo, Why

__version__ = VERSION
__all__ = [
    "BadInput",
    "Client",
    "Completed",
    "Console",
    "Denied",
    "Entry",
    "GridError",
    "GriddenError",
    "Job",
    "JobInfo",
    "MachineInfo",
    "NotFound",
    "Options",
    "Rank",
    "Share",
    "Step",
    "TaskInfo",
    "Unreachable",
    "Why",
    "job_spec",
    "local_cluster",
]
