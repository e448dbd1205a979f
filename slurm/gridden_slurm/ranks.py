"""The command and the environment of each task of a step."""

import os

from gridden import Entry, Rank, Step
from gridden_core.jobs import THREAD_VARIABLES
from gridden_core.resources import total
from gridden_slurm import fields, ids, spellings, variables
from gridden_slurm.arguments import Given
from gridden_slurm.layouts import Layout
from gridden_slurm.variables import Variables

_CHOOSE_CARDS = """
if [[ -v _cards ]]; then
    _all=(${CUDA_VISIBLE_DEVICES//,/ }) CUDA_VISIBLE_DEVICES=
    for _at in $_cards; do CUDA_VISIBLE_DEVICES+=${CUDA_VISIBLE_DEVICES:+,}${_all[_at]}; done
    export SLURM_STEP_GPUS=$CUDA_VISIBLE_DEVICES
    unset _cards SLURM_GPUS_ON_NODE
fi
"""
# Slurm also looks in the working directory, and exits with the number of the error.
_BECOME_THE_COMMAND = """
_fail() { echo "slurmstepd: error: execve(): $1" >&2; exit "$2"; }
if type -P -- "$1" >/dev/null; then :
elif [[ -x ./$1 ]]; then set -- ./"$@"
elif [[ -e $1 ]]; then _fail "$1: Permission denied" 13
else _fail "$1: No such file or directory" 2
fi
exec -- "$@"
"""


def command(words: list[str]) -> list[str]:
    return ["/bin/bash", "-pc", _CHOOSE_CARDS + variables.ON_A_NODE + _BECOME_THE_COMMAND, "srun", *words]


def environment(given: Given, entry: Entry, layout: Layout, step: Step) -> Variables:
    """What all tasks have."""
    takes_all, named = variables.exported(given.get("export", os.environ.get("SLURM_EXPORT_ENV", "")))
    env = {
        name: value
        for name, value in os.environ.items()
        if (takes_all or name.startswith("SLURM_") or name in ("PATH", "HOME"))
        and not name.startswith("PMI_")
    }
    # A job's default number of threads is that of a node's cores, which the step's tasks now share.
    cpus = fields.cpus_per_node(entry)
    threads = max((layout.shares[0].cpus or cpus) // len(layout.ranks[0]), layout.cpus_per_task)
    env |= {
        name: f"{threads:.0f}"
        for name in map(bytes.decode, THREAD_VARIABLES)
        if env.get(name, str(cpus)) == str(cpus)
    }
    tasks, nodes = str(sum(map(len, layout.ranks))), str(len(layout.ranks))
    per_node = spellings.counts(map(len, layout.ranks))
    env.setdefault("SLURM_JOB_NAME", entry.name)
    env |= variables.of_allocation(ids.raw(entry), ",".join(entry.machines))
    env |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), tasks)
    env |= dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), nodes)
    env |= dict.fromkeys(("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"), per_node)
    env |= dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), str(step.number))
    env |= {"SLURM_STEP_NODELIST": ",".join(step.machines), "SLURM_JOB_NUM_NODES": str(len(entry.machines))}
    return env | variables.echoed(given, "cpus-per-task ntasks-per-node gpus-per-task") | named


def each(entry: Entry, layout: Layout, step: Step) -> list[Rank]:
    found = {}
    for node, ranks in enumerate(layout.ranks):
        share, all_here = layout.shares[node], ",".join(map(str, ranks))
        cards = step.cards[node] or range(layout.gpus[node])
        for local, rank in enumerate(ranks):
            env: dict[str, str | int] = {
                "SLURM_PROCID": rank,
                "SLURM_LOCALID": local,
                "SLURM_NODEID": node,
                "SLURM_GTIDS": all_here,
                "SLURM_CPUS_ON_NODE": int(share.cpus or fields.cpus_per_node(entry)),
            }
            if layout.binding or len(cards) < total(entry.resources, "GPU"):
                env["_cards"] = " ".join(map(str, layout.binding(cards, local) if layout.binding else cards))
            found[rank] = Rank(node, env)
    return [found[rank] for rank in sorted(found)]
