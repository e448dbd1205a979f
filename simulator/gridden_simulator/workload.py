"""What is simulated: a plain value that any code can build, and that a run leaves unchanged."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gridden_core.protocol import Host, Offer, Product

ENVHARD = {"arch": "x86_64", "os": "Linux"}  # of a scenario's machines, and of rented ones

# Past these, a file is refused.
MAX_MACHINES = 100_000
MAX_JOBS = 2_000_000
MAX_NUMBER = 1e12


class Arrival(NamedTuple):
    time: float
    offer: Offer
    runtimes: Sequence[float]  # the true run time of each task, which the algorithm is not told


class Outage(NamedTuple):
    """The machine's tasks are lost when it goes down, and their jobs start again."""

    ip: str
    down: float
    up: float | None = None


@dataclass
class Workload:
    machines: list[Host]
    jobs: list[Arrival]
    joins: dict[str, float] = field(default_factory=dict)  # by ip; other machines are there from the start
    outages: list[Outage] = field(default_factory=list)
    products: list[tuple[float, Product]] = field(default_factory=list)  # each from its time on
    ticks: bool = False  # the algorithm is also asked between events, as it is live
    packing: bool = False  # no task ends, and a job that is not placed on arrival is dropped
    left_out: dict[str, int] = field(default_factory=dict)  # how many jobs of its source, by the reason
