"""The tasks of a simulated gang as an MPI program, on the real model of a rank. None succeeds before its barriers."""

from gridden_agent.runner.pmi import Rank
from gridden_agent.runner.setting import world_of

BARRIERS = 3


class Ranks:
    def __init__(self, host):
        self.host, self.by_attempt = host, {}

    def begin(self, attempt):
        if world := world_of(attempt):
            self.by_attempt[attempt] = Rank(attempt, world, {})

    def is_through(self, attempt):
        """If not, it takes its next step. A restored master may not know it, and then it goes on alone."""
        rank = self.by_attempt.get(attempt)
        if rank is None or attempt.launch.job in self.host.world.may_overlap | self.host.world.forgotten:
            return True
        if rank.is_waiting:
            return False
        passed = rank.barriers
        if passed == BARRIERS:
            return True
        for other in range(rank.world.size) if passed else ():
            got = rank.answer(b"cmd=get key=%d-%d" % (other, passed - 1))
            assert got.endswith(b"value=%d" % other), "a rank has passed a barrier before another came"
        if passed < BARRIERS - 1:
            rank.answer(b"cmd=put key=%d-%d value=%d" % (rank.world.rank, passed, rank.world.rank))
        rank.answer(b"cmd=barrier_in")
        self.host.runner.tell(rank.arrivals[-1])
        return False

    def let_pass(self, order):
        for rank in self.by_attempt.values():
            rank.passes(order)

    def tell_again(self, only_waiting):
        for rank in self.by_attempt.values():
            for arrived in rank.to_tell_again(only_waiting):
                self.host.runner.tell(arrived)
