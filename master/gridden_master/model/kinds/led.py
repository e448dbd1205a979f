"""A gang whose first task alone runs the command. The others keep places for its steps, and end when it does."""

from gridden_master.model import attempts, launch
from gridden_master.model.kinds.gang import Gang
from gridden_master.model.records import SUCCESS, Outcome, Stop
from gridden_master.model.state import Allocation, State


class LedGang(Gang):
    """It is no world for MPI or PyTorch: its steps make their own."""

    @property
    def _leader_has_succeeded(self) -> bool:
        return self.job.tally.counts["success"] > 0

    def review(self, state: State) -> bool:
        if self._leader_has_succeeded and not self.job.status.stop:
            for task in list(self.job.tasks.values()):
                if task.attempt and not task.attempt.stop:
                    attempts.kill(
                        state, task.attempt, Stop("gang", "its first task has ended", time=state.wall)
                    )
        return super().review(state)

    def succeeded(self, state: State, outcome: Outcome) -> bool:
        return outcome == SUCCESS or self._leader_has_succeeded

    def is_idle(self, index: int) -> bool:
        return index > 1

    def writers(self) -> int:
        return 1

    def world_size(self) -> int:
        return 0

    def rank_variables(self, allocation: Allocation) -> bytes:
        return b"GRIDDEN_RANK=%d" % allocation.rank

    def _more_of_roster(self, places: list[Allocation]) -> bytes:
        return launch.pack({"GRIDDEN_MACHINES": ",".join(it.machine.name for it in places)})
