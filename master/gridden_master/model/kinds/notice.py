"""One run of a job's --notify. It books nothing, so a full cluster does not delay it."""

from collections.abc import Hashable

from gridden_core import placement
from gridden_master.model.kinds.single import Single
from gridden_master.model.state import Job, Machine, Queue, State

MOST_ON_A_MACHINE = 16


class Notice(Single):
    """Those with one command run one at a time, so that they come in order."""

    independent = False

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._preferred: list[str] = []

    def prefer(self, names: list[str]) -> None:
        self._preferred = names

    def needs_no_placement(self) -> bool:
        return True

    def machine_unasked(self, state: State, queue: Queue) -> Machine | None:
        if queue.allocations:
            return None
        terms = self.terms(state, queue)
        for machine in [*filter(None, map(state.machines.get, self._preferred)), *state.machines.values()]:
            if machine.host.usable and not placement.mismatch(machine.host, terms.group, terms.parts[0]):
                notices = sum(it.offer.job.facts.notifies is not None for it in machine.allocations.values())
                return machine if notices < MOST_ON_A_MACHINE else None
        # Its job may have been stopped because that group has no machine.
        return next((it for it in state.machines.values() if it.host.usable), None)

    def _likeness(self) -> tuple[Hashable, ...]:
        return "notice", self.job.facts.owner, self.job.facts.command
