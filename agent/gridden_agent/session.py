"""The agent's model: a session with the master delivers everything once and in order, or else it breaks."""

from collections.abc import Sequence

from gridden_core.orders import (
    BEAT_S,
    SILENCE_S,
    Challenge,
    Holdings,
    Knock,
    Order,
    Refusal,
    Report,
    RunnerReport,
)

Outgoing = tuple[int, int, Sequence[Report]]  # session, serial, reports


class Broken(Exception):
    """Start a new session, on a new socket."""


class Session:
    """Knock, get a Challenge, answer with the runner's Holdings. Only then is the session open."""

    def __init__(self, now: float) -> None:
        self.number = 0
        self.open = False
        self.beat_s = BEAT_S
        self._sent = self._received = 0
        self._heard = now

    def knock(self, home: str, run: str, token: str) -> Outgoing:
        return 0, 0, [Knock(home, run, token)]

    def from_master(self, now: float, number: int, serial: int, orders: list[Order]) -> list[Order]:
        if not self.number and serial == 1 and orders and isinstance(orders[0], Challenge):
            self.number, self.beat_s = number, orders[0].beat_s
        if number != self.number or serial <= self._received:
            return []
        if serial != self._received + 1:
            raise Broken("a message from the master was lost")
        self._received, self._heard = serial, now
        return orders

    def from_runner(self, reports: list[RunnerReport]) -> list[Report]:
        """What the runner said before it answered this session's Challenge is in that answer too."""
        passed: list[Report] = []
        for report in reports:
            if isinstance(report, Refusal):
                if report.session == self.number:
                    raise Broken(report.reason)
            elif self.open or (isinstance(report, Holdings) and report.session == self.number):
                self.open = True
                passed.append(report)
        return passed

    def to_master(self, reports: Sequence[Report]) -> Outgoing:
        self._sent += 1
        return self.number, self._sent, reports

    def tick(self, now: float) -> None:
        if now - self._heard > SILENCE_S:
            raise Broken(f"the master has been silent for {SILENCE_S:g} s")
