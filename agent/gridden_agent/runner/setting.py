"""What the runner adds to a launch: the account, the confinement and the variables that its tasks run under."""

import os
import sys
from importlib.util import find_spec
from typing import NamedTuple

from msgspec.structs import replace

from gridden_agent.channel import Settings
from gridden_agent.runner import access, owner, predecessors
from gridden_agent.runner.allocations import Allocation, Attempt
from gridden_agent.runner.cgroups import Cgroups, Confinement
from gridden_core.consoles import StartStep, World
from gridden_core.jobs import THREAD_VARIABLES, pack_env, threads, unpack_env

# Where gridden is installed on this machine, for tasks that call it.
_SLURM = find_spec("gridden_slurm")
_INSTALLATION = {
    b"GRIDDEN_PYTHON": os.fsencode(sys.executable),
    b"GRIDDEN_SLURM": os.fsencode(os.path.join(os.path.dirname((_SLURM and _SLURM.origin) or ""), "bin")),
}


class Kind(NamedTuple):
    """What is settled about a launcher at its birth."""

    account: owner.Account
    confinement: Confinement


class Setting(NamedTuple):
    """It holds for all the tasks of an allocation."""

    kind: Kind
    defaults: bytes  # variables that the submitter's go over
    granted: bytes  # and those that go over all


def of_allocation(allocation: Allocation, settings: Settings, cgroups: Cgroups, token: str) -> Setting:
    grant, account = allocation.grant, owner.find(allocation.launch.owner, settings.shared_account)
    denied = access.denied(grant, settings)
    if denied and not cgroups.device_filter:
        denied = frozenset()
    cpus, mem_mib = (allocation.cpus, allocation.mem_mib) if cgroups.claimed else (0, 0)
    defaults = dict.fromkeys(THREAD_VARIABLES if allocation.cpus else (), threads(allocation.cpus))
    if grant.gang_gpus is not None and settings.interface:
        # Gloo would go by the host's name, which is often 127.0.1.1.
        defaults[b"GLOO_SOCKET_IFNAME"] = settings.interface.encode()
    mark = pack_env(_INSTALLATION | {predecessors.MARK: b"%b:%d" % (token.encode(), allocation.number)})
    return Setting(
        Kind(account, Confinement(cpus, mem_mib, denied)),
        pack_env(defaults | access.defaults(grant)),
        mark + access.variables(grant, settings, denied) + grant.variables,
    )


def variables_of(attempt: Attempt, world: World | None) -> dict[bytes, bytes]:
    job, told = attempt.launch.job, attempt.assignment
    own = {
        b"GRIDDEN_JOBID": b"J.%d" % job,
        b"GRIDDEN_TASKID": b"T.%d.%03d" % (job, told.index),
        b"GRIDDEN_INDEX": b"%d" % told.index,
        b"GRIDDEN_ATTEMPT": b"%d" % told.attempt,
    }
    if world:
        own |= {b"PMI_RANK": b"%d" % world.rank, b"PMI_SIZE": b"%d" % world.size}
    return unpack_env(told.variables) | own if told.variables else own


def world_of(attempt: Attempt) -> World | None:
    """The tasks of a gang make a new one with each attempt."""
    told, size = attempt.assignment, attempt.launch.ranks
    return World(str(told.attempt), told.index - 1, size) if size else None


def of_step(task: Attempt, step: StartStep) -> Attempt:
    """It has its task's environment and limits, and none of its input, output and time limit."""
    launch = replace(
        task.launch.for_another_command(step.argv),
        shell=step.shell,
        cwd=step.cwd or task.launch.cwd,
        terminal=step.terminal,
        ranks=step.world.size if step.world else 0,
        time_limit_s=None,
        warn=None,
    )
    if step.env is not None:
        launch.env, launch.variables = step.env, b""
    variables = task.assignment.variables + b"\0" + step.variables
    return Attempt(task.key, launch, replace(task.assignment, variables=variables))
