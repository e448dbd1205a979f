"""Which cores and cards of a job its steps have claimed. The runner of the job's first task keeps the account.

So it lasts as long as the attempt does, whatever happens to the master.
"""

from collections import Counter
from dataclasses import dataclass

from gridden_agent.runner.feed import Answer
from gridden_core.consoles import Claim, Claimed, Reply, Share, Spot
from gridden_core.resources import millionths
from gridden_core.units import plural


@dataclass(slots=True)
class Claimant:
    claim: Claim
    answer: Answer
    claimed: Claimed | None = None
    silent_s: float = 0


class Ledger:
    """Each task is taken to have as much as the first."""

    def __init__(self, cpus: float, gpus: int) -> None:
        self._cpus, self._gpus = cpus, gpus
        self.claimants: dict[str, Claimant] = {}  # by name, the earliest first
        self._busy = Counter[int]()  # by task, in millionths of a core
        self._cards = set[tuple[int, int]]()  # each a task and a position
        self._granted = 0

    def claim(self, name: str, claim: Claim, answer: Answer) -> None:
        if any(self._cores(it) > millionths(self._cpus) or it.gpus > self._gpus for it in claim.shares):
            has = f"{plural(self._cpus, 'core')} and {plural(self._gpus, 'GPU')}"
            answer(Reply(ending=("error", f"it asks for more than the {has} that the job has in each place")))
            return
        claimant = self.claimants.setdefault(name, Claimant(claim, answer))
        claimant.answer = answer
        if claimant.claimed or self._grant(claimant):
            answer(Reply(claimed=claimant.claimed))

    def release(self, name: str) -> None:
        """Those that wait then get their turn, each as soon as it fits."""
        leaver = self.claimants.pop(name)
        if not leaver.claimed:
            leaver.answer(Reply("gone"))
            return
        self._book(leaver.claim, leaver.claimed, -1)
        for claimant in self.claimants.values():
            if not claimant.claimed and self._grant(claimant):
                claimant.answer(Reply(claimed=claimant.claimed))

    def _grant(self, claimant: Claimant) -> bool:
        spots: list[Spot] = []
        shares = claimant.claim.shares
        for task in dict.fromkeys(claimant.claim.among):
            share = shares[len(spots)]
            cards = [card for card in range(self._gpus) if (task, card) not in self._cards][: share.gpus]
            if self._busy[task] + self._cores(share) <= millionths(self._cpus) and len(cards) == share.gpus:
                spots.append(Spot(task, cards))
                if len(spots) == len(shares):
                    claimant.claimed, self._granted = Claimed(self._granted, spots), self._granted + 1
                    self._book(claimant.claim, claimant.claimed, 1)
                    return True
        return False

    def _book(self, claim: Claim, claimed: Claimed, sign: int) -> None:
        for share, spot in zip(claim.shares, claimed.spots, strict=True):
            self._busy[spot.task] += sign * self._cores(share)
            self._cards ^= {(spot.task, card) for card in spot.cards}

    def _cores(self, share: Share) -> int:
        return millionths(self._cpus if share.cpus is None else share.cpus)
