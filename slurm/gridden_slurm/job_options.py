"""The options that sbatch, salloc and srun share."""

import os
from collections.abc import Iterable

from gridden_slurm.arguments import Given
from gridden_slurm.errors import insist

HONOURED = """
    A:account= b:begin= D:chdir= M:clusters|cluster= comment= C:constraint= cpus-per-gpu= c:cpus-per-task=
    d:dependency= m:distribution= x:exclude= exclusive? G:gpus= gpu-bind= gpus-per-node= gpus-per-task= gres= H:hold
    J:job-name= mail-type= mail-user= mem= mem-per-cpu= mem-per-gpu= mincpus= nice? w:nodelist=
    N:nodes= n:ntasks= ntasks-per-gpu= ntasks-per-node|tasks-per-node= O:overcommit p:partition= q:qos= Q:quiet
    reservation= signal= t:time= wckey=
"""
# These change where or how fast a job runs, and not what it does.
HARMLESS = """
    acctg-freq= contiguous S:core-spec= cores-per-socket= cpu-freq= delay-boot= gpu-freq= gres-flags= hint=
    mem-bind|mem_bind= network= k:no-kill? ntasks-per-core= ntasks-per-socket= s:oversubscribe|share prefer= priority=
    profile= propagate? sockets-per-node= spread-job switches= thread-spec= threads-per-core= time-min= use-min-nodes
    v:verbose wait-all-nodes=
"""
REFUSED = """
    bb= bbf= cluster-constraint= container= deadline= B:extra-node-info= gid= gpus-per-socket= L:licenses= mcs-label=
    F:nodefile= power= reboot tmp= uid= x11?
"""

# A later layer that gives one of these takes back the others.
_RIVALS = [{"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"}, {"exclusive", "oversubscribe"}]
_FROM_VARIABLES = {
    **{
        name.upper().replace("-", "_"): name
        for name in "account clusters constraint cpus-per-gpu distribution error exclusive export gpus gpus-per-node "
        "gpus-per-task gres input job-name mem-per-cpu mem-per-gpu no-requeue open-mode output partition qos requeue "
        "reservation signal wait wckey".split()
    },
    "ARRAY_INX": "array",
    "MEM_PER_NODE": "mem",
    "TIMELIMIT": "time",
}


def from_variables(prefix: str) -> Given:
    """Such as $SBATCH_PARTITION."""
    return {
        name: value for suffix, name in _FROM_VARIABLES.items() if (value := os.environ.get(prefix + suffix))
    }


def layered(layers: Iterable[Given]) -> Given:
    """The later go over the earlier."""
    given: Given = {}
    for layer in layers:
        insist(
            len(layer.keys() & _RIVALS[0]) < 2,
            "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.",
        )
        dropped = {name for rivals in _RIVALS if rivals & layer.keys() for name in rivals}
        given = {name: value for name, value in given.items() if name not in dropped} | layer
    return given
