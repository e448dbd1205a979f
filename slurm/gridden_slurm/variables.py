"""The SLURM_ variables. What is known only on a node is filled in by bash there, which then becomes the command."""

import os
import re
from collections.abc import Iterable

from gridden_core import indexes
from gridden_core.indexes import Ranges
from gridden_slurm import CLUSTER_NAME, spellings
from gridden_slurm.arguments import Given
from gridden_slurm.errors import insist
from gridden_slurm.fields import DEFAULT_ACCOUNT, DEFAULT_QOS
from gridden_slurm.requests import Request

Variables = dict[str, str]

_ECHOED = (
    "cpus-per-task cpus-per-gpu gpus gpus-per-node gpus-per-task gpu-bind ntasks-per-node ntasks-per-gpu "
    "distribution overcommit"
)
_MEMORY = {
    "mem": "SLURM_MEM_PER_NODE",
    "mem-per-cpu": "SLURM_MEM_PER_CPU",
    "mem-per-gpu": "SLURM_MEM_PER_GPU",
}

ON_A_NODE = """
export HOSTNAME SLURMD_NODENAME=$GRIDDEN_MACHINE SLURM_TASK_PID=$$ TMPDIR=${TMPDIR:-/tmp}
export SLURM_JOB_USER=$USER SLURM_JOB_UID=$UID SLURM_JOB_GID=$GROUPS
[[ $PATH == "$GRIDDEN_SLURM":* ]] || PATH=$GRIDDEN_SLURM:$PATH
if [[ $CUDA_VISIBLE_DEVICES ]]; then
    _commas=${CUDA_VISIBLE_DEVICES//[^,]}
    export SLURM_GPUS_ON_NODE=$((${#_commas} + 1)) SLURM_JOB_GPUS=${SLURM_JOB_GPUS:-$CUDA_VISIBLE_DEVICES}
fi
"""
_IN_A_SCRIPT = """
export ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_GTIDS=0
export SLURM_CPUS_ON_NODE=${GRIDDEN_CPUS%.*}
((GRIDDEN_ATTEMPT == 1)) || export SLURM_RESTART_COUNT=$((GRIDDEN_ATTEMPT - 1))
"""
# What has been passed on by name goes over the login's.
_LOGIN = """
_passed=$(declare -px -- PWD {names} 2>/dev/null)
eval "$(bash -lc '{{ export -p; declare -f; declare -Fx; }} >&3' 3>&1 &>/dev/null </dev/null)"
eval "$_passed"
"""
# Under `#!/bin/bash -l` the profile may set PATH anew, and bash reads this after that.
_THROUGH_A_PROFILE = """
export _own_bash_env=$BASH_ENV BASH_ENV=$GRIDDEN_SLURM/../after_profile.sh
"""


def forget_own_job() -> None:
    """A job that submits another must not hand on what the new one may not set."""
    if "SLURM_JOB_ID" in os.environ:
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SLURMD_"))]:
            del os.environ[name]


def of_request(given: Given, request: Request) -> Variables:
    shape, nodes = request.shape, str(len(request.shape.tasks))
    cpus = [shape.cpus - (shape.tasks[0] - tasks) * shape.cpus_per_task for tasks in shape.tasks]
    variables = {
        "SLURM_JOB_NAME": request.options.get("name") or "",
        "SLURM_JOB_NUM_NODES": nodes,
        "SLURM_NNODES": nodes,
        "SLURM_TASKS_PER_NODE": spellings.counts(shape.tasks),
        "SLURM_JOB_CPUS_PER_NODE": spellings.counts(max(it, 1) for it in cpus),
        "SLURM_JOB_PARTITION": request.partition,
        "SLURM_JOB_ACCOUNT": given.get("account") or DEFAULT_ACCOUNT,
        "SLURM_JOB_QOS": given.get("qos") or DEFAULT_QOS,
        "SLURM_CLUSTER_NAME": CLUSTER_NAME,
        "SLURM_SUBMIT_DIR": os.getcwd(),
        "SLURM_SUBMIT_HOST": os.uname().nodename,
    }
    variables |= echoed(given, _ECHOED)
    variables |= {
        name: str(spellings.mebibytes(given[it], it)) for it, name in _MEMORY.items() if it in given
    }
    if _counts_tasks(given):  # and only then, since Lightning starts no workers where it finds these
        variables["SLURM_NTASKS"] = variables["SLURM_NPROCS"] = str(sum(shape.tasks))
    return variables


def echoed(given: Given, options: str) -> Variables:
    return {name_of(it): given[it] or "1" for it in options.split() if it in given}


def name_of(option: str) -> str:
    return "SLURM_" + option.upper().replace("-", "_")


def of_allocation(number: object, nodes: str) -> Variables:
    """A list with commas is one that every tool can read."""
    return {
        "SLURM_JOB_ID": str(number),
        "SLURM_JOBID": str(number),
        "SLURM_JOB_NODELIST": nodes,
        "SLURM_NODELIST": nodes,
    }


def of_whole_nodes(given: Given, nodes: int, cpus: object, tasks: object) -> Variables:
    """For --exclusive. `tasks` is how many fit on a node."""
    variables = {"SLURM_JOB_CPUS_PER_NODE": spellings.counts([cpus] * nodes)}
    return (
        variables
        if _counts_tasks(given)
        else variables | {"SLURM_TASKS_PER_NODE": spellings.counts([tasks] * nodes)}
    )


def of_array(ranges: Ranges) -> Variables:
    facts = {"MIN": ranges[0][0], "MAX": ranges[-1][1], "COUNT": indexes.size(ranges)}
    facts["STEP"] = ranges[0][2] if len(ranges) == 1 else 1
    return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}


def setup_of_script(given: Given, request: Request, script: bytes, passed: Iterable[str] | None) -> str:
    """With `passed`, the names that --export has, it begins with a login's environment."""
    number = "${GRIDDEN_JOBID#J.}"
    late = of_allocation("${GRIDDEN_TASK_NUMBER:-" + number + "}", "${GRIDDEN_MACHINES:-$GRIDDEN_MACHINE}")
    if "array" in given:
        late["SLURM_ARRAY_JOB_ID"] = "${SLURM_ARRAY_JOB_ID:-" + number + "}"
        late["SLURM_ARRAY_TASK_ID"] = "${SLURM_ARRAY_TASK_ID:-$GRIDDEN_INDEX}"
    if request.options.get("exclusive"):
        tasks = f"$((SLURM_CPUS_ON_NODE / {request.shape.cpus_per_task}))"
        late |= of_whole_nodes(given, len(request.shape.tasks), "$SLURM_CPUS_ON_NODE", tasks)
    login = "" if passed is None else _LOGIN.format(names=" ".join(filter(_is_plain, passed)))
    login += _THROUGH_A_PROFILE * bool(re.match(rb"#!.*\s(-\w*l|--login)", script))
    return (
        login + ON_A_NODE + _IN_A_SCRIPT + "export " + " ".join(f'{name}="{it}"' for name, it in late.items())
    )


def exported(text: str) -> tuple[bool, Variables]:
    """From --export: whether all of our environment goes along, and what is named."""
    items = [re.sub("[\"']", "", it) for it in re.findall(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""", text)]
    named: Variables = {}
    for name, equals, value in (item.partition("=") for item in items):
        insist(name, f"Invalid --export specification: {text[:50]}")
        if equals or (name.upper() not in ("ALL", "NONE", "NIL") and name in os.environ):
            named[name] = value if equals else os.environ[name]
    return not items or "ALL" in map(str.upper, items), named


def _counts_tasks(given: Given) -> bool:
    return not given.keys().isdisjoint(("ntasks", "ntasks-per-node", "ntasks-per-gpu")) or given.keys() >= {
        "gpus",
        "gpus-per-task",
    }


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier()
