"""Steps that share out a job's cores and cards: each claims its part first, and waits until that is free."""

import os
from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Self, Unpack

from msgspec.structs import replace

from gridden import steps
from gridden.connection import Connection
from gridden.console import Console
from gridden.options import Command, Text, packed_variables
from gridden.parts import signal_number
from gridden_core.consoles import Claim, Share, SignalSteps, StopSteps, Target
from gridden_core.jobs import require
from gridden_core.records import Place


class Rank(NamedTuple):
    """One process of a step."""

    share: int  # the one that it runs in, by its position in the claim
    env: Mapping[str, Text | int] = {}


class Step:
    """Leaving its `with` block stops what still runs, and gives up the claim."""

    def __init__(self, connection: Connection, job: int, number: int, places: list[Place]) -> None:
        self._connection, self._job, self._places = connection, job, places
        self.number = number  # the steps of an attempt count from 0
        self.machines = [it.machine for it in places]  # for each share
        self.cards: list[list[int]] = []  # likewise: their positions in $CUDA_VISIBLE_DEVICES
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def start(
        self,
        command: Command,
        ranks: Sequence[Rank],
        readers: Container[int] = (),
        mpi: bool = True,
        base_env: Mapping[str, Text | int] | None = None,
        **options: Unpack[steps.StepOptions],
    ) -> list[Console]:
        """The ranks in `readers` get input. `base_env` replaces the job's environment, and `pty` is for rank 0."""
        step, orders = steps.order(command, options, has_input=False), []
        step.env = None if base_env is None else packed_variables(base_env)
        for number, rank in enumerate(ranks):
            variables, terminal = (
                step.variables + packed_variables(rank.env),
                None if number else step.terminal,
            )
            orders.append(replace(step, variables=variables, has_input=number in readers, terminal=terminal))
        consoles = [
            self._held.enter_context(self._console(self._places[rank.share], f"{self.number}.{number}"))
            for number, rank in enumerate(ranks)
        ]
        world = f"step {self._places[0].task} {self._places[0].attempt} {self.number}"
        return steps.start_all(consoles, orders, world if mpi else None)

    def signal(self, signal: str | int) -> None:
        """To all its processes."""
        self._reach(SignalSteps(signal_number(signal), os.urandom(8).hex()))

    def stop(self, now: bool = False) -> None:
        """Unlike closing a console, this lets the last output be read."""
        self._reach(StopSteps(now))

    def _reach(self, call: SignalSteps | StopSteps) -> None:
        for place in self._places:
            self._console(place, str(self.number)).reach_steps(call)

    def _console(self, place: Place, name: str) -> Console:
        return Console(self._connection, Target(self._job, place.task, place.attempt, name), place.machine)


def claim(
    connection: Connection, job: int, places: list[Place], shares: Sequence[Share], on: Sequence[str] | None
) -> Step:
    order = {name: at for at, name in enumerate(on or ())}
    among = sorted(
        (it for it in places if on is None or it.machine in order), key=lambda it: order.get(it.machine, 0)
    )
    require(
        len(shares) <= len(among), f"it needs {len(shares)} places, and can have {len(among)} of the job's"
    )
    first, by_task = places[0], {it.task: it for it in places}
    target = Target(job, first.task, first.attempt, f"claim {os.urandom(12).hex()}")
    with ExitStack() as held:
        console = held.enter_context(Console(connection, target, first.machine))
        claimed = console.claim(Claim(list(shares), [it.task for it in among]))
        step = Step(connection, job, claimed.number, [by_task[spot.task] for spot in claimed.spots])
        step.cards, step._held = [spot.cards for spot in claimed.spots], held.pop_all()
    return step
