"""What a machine is told about the attempts that it is to run: the command and the environment."""

from msgspec.structs import replace

from gridden_core import patterns
from gridden_core.jobs import pack_env
from gridden_core.orders import Assignment, Batch, Grant, Launch, OutputFile, Start
from gridden_core.resources import CORE, ids_of, total
from gridden_core.wire import join_address
from gridden_master.model.state import Allocation, Attempt, Job, State

_IDLE = [b"/bin/sleep", b"2000000000"]
_NO_PART = -1  # under which a job keeps the launch of its idle tasks


def send(state: State, attempts: list[Attempt]) -> None:
    """They are of one job and one allocation. What the runner has from the last time is left out."""
    allocation, job = attempts[0].allocation, attempts[0].task.job
    kind, last, session = job.kind, allocation.launch, allocation.machine.session
    index = attempts[0].task.index
    launch = allocation.launch = (
        _idle(state, job) if kind.is_idle(index) else _launch(state, job, kind.part_of(index))
    )
    assignments = [
        Assignment(
            it.serial, it.task.index, it.number, kind.pausable(it.task), kind.variables(state, it.task)
        )
        for it in attempts
    ]
    batch = Batch(allocation.number, None if last else _grant(allocation), assignments, allocation.returned)
    news = (
        None if launch is last else replace(launch, env=None) if last and last.env is launch.env else launch
    )
    orders = state.effects.orders.get(session) if session else None
    # A machine's share of a gang, or of an array, gets the command and the environment once.
    if orders and isinstance(orders[-1], Start) and orders[-1].launch is news:
        orders[-1].batches.append(batch)
    else:
        state.order(allocation.machine, Start(news, [batch]))


def ids(allocation: Allocation, kind: str) -> list[str]:
    return ids_of(allocation.resources, kind)


def address(allocation: Allocation) -> str:
    ip, ports = allocation.machine.record.description.ip, ids(allocation, "PORT")
    return join_address(ip, ports[0]) if ports else ip


def _launch(state: State, job: Job, part_number: int) -> Launch:
    if part_number not in job.launches:
        spec, part = job.spec, job.spec.parts[part_number]
        job.launches[part_number] = Launch(
            job=job.number,
            folder=job.facts.folder,
            owner=job.facts.owner,
            argv=part.argv,
            cwd=spec.cwd,
            env=job.environment.packed,
            variables=spec.variables + b"\0" + job.kind.shared_variables(),
            umask=spec.umask,
            stdin=spec.stdin,
            stdin_data=job.kind.standard_input(state),
            time_limit_s=job.time_limit_s(part),
            grace_s=spec.grace_s,
            shell=spec.shell,
            rlimits=spec.rlimits,
            live_input=("gone" if job.status.retry_token else "coming") if spec.live_input else None,
            warn=spec.warn,
            name=job.facts.name if spec.output or spec.error else "",
            output=_output_file(job, spec.output),
            error=_output_file(job, spec.error),
            terminal=spec.terminal,
            ranks=job.kind.world_size(),
            script=spec.script,
            setup=spec.setup,
        )
    return job.launches[part_number]


def _idle(state: State, job: Job) -> Launch:
    if _NO_PART not in job.launches:
        job.launches[_NO_PART] = replace(_launch(state, job, 0).for_another_command(_IDLE), is_idle=True)
    return job.launches[_NO_PART]


def _output_file(job: Job, pattern: bytes | None) -> OutputFile | None:
    if pattern is None:
        return None
    is_shared = job.kind.writers() > 1 and not patterns.tells_tasks_apart(pattern, job.spec.numbered)
    return OutputFile(pattern, is_shared, job.spec.open_mode)


def _grant(allocation: Allocation) -> Grant:
    kind = allocation.offer.job.kind
    variables = {
        "GRIDDEN_MACHINE": allocation.machine.name,
        "GRIDDEN_CPUS": f"{round(total(allocation.resources, 'CPU') / CORE, 3):g}",
    }
    for number, port in enumerate(ids(allocation, "PORT")):
        variables.setdefault("PORT", port)
        variables[f"PORT{number}"] = port
    return Grant(
        allocation.resources, pack(variables) + kind.rank_variables(allocation), kind.gang_gpus(allocation)
    )


def pack(variables: dict[str, str]) -> bytes:
    return pack_env({name.encode(): value.encode() for name, value in variables.items()})
