"""The barriers of MPI programs that span machines. Nothing of them is stored: runners tell a new master again."""

from dataclasses import dataclass, field

from gridden_core.orders import Arrived, Pass
from gridden_master.api.context import Context
from gridden_master.model.state import Attempt

_WORLDS = 1000  # of one job


@dataclass
class _Barrier:
    machines: dict[int, str] = field(default_factory=dict)  # by rank
    values: dict[bytes, bytes] = field(default_factory=dict)
    is_open: bool = False


class Barriers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_job: dict[int, dict[str, dict[int, _Barrier]]] = {}  # then by world, and by number

    def arrive(self, attempt: Attempt, arrived: Arrived) -> None:
        job, world, machine = attempt.task.job, arrived.world, attempt.allocation.machine
        barrier = self._find(job.number, world.name, arrived.barrier)
        barrier.machines[world.rank] = machine.name
        barrier.values |= arrived.values
        # A rank may have passed its last barrier and ended before this master began.
        ended = job.tally.counts["success"] if world.name == str(attempt.number) else 0
        is_whole = len(barrier.machines) >= world.size or (
            ended and ended + sum(rank + 1 in job.tasks for rank in barrier.machines) >= world.size
        )
        if is_whole:
            names = [machine.name] if barrier.is_open else dict.fromkeys(barrier.machines.values())
            barrier.is_open = True
            for each in filter(None, map(self._context.state.machines.get, names)):
                self._context.tell(each, Pass(job.number, world.name, arrived.barrier, barrier.values))

    def _find(self, job: int, world: str, number: int) -> _Barrier:
        """And forget those that no rank can wait at any more."""
        if job not in self._by_job:
            live = self._context.state.jobs
            self._by_job = {it: worlds for it, worlds in self._by_job.items() if it in live} | {job: {}}
        worlds = self._by_job[job]
        barriers = worlds[world] = worlds.pop(world, {})
        if len(worlds) > _WORLDS:
            del worlds[next(iter(worlds))]
        barriers.pop(number - 2, None)
        return barriers.setdefault(number, _Barrier())
