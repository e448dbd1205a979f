"""What handlers work with, and how they are found."""

import itertools
import secrets
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, get_type_hints

from gridden_core import limits
from gridden_core.errors import Denied
from gridden_core.indexes import LARGEST
from gridden_core.orders import Keep, Order
from gridden_core.records import KeyInfo
from gridden_core.requests import Request
from gridden_master.cluster import Cluster
from gridden_master.config import Config
from gridden_master.model import events
from gridden_master.model.state import Machine, Session, State
from gridden_master.store import Store
from gridden_master.supervisor import Supervisor

T = TypeVar("T")


class Until(NamedTuple):
    """A handler yields this to sleep until all of these have happened. It gets the last one's value, or None.

    What can happen: the job `number` ends; `(number, index)`, one of its tasks, moves; `(number, None)`, any of them
    does; the machine `name` opens a session; and `(name, ticket)` is answered.
    """

    awaited: set[object]
    timeout_s: float
    any_one: bool = False  # will do


# A handler that takes long, or waits, is a generator. Where it yields None, other requests may be served.
Steps = Generator[Until | None, Any, T]


@dataclass(slots=True)
class Caller:
    key: KeyInfo
    route: bytes
    serial: int
    job: int | None = None  # set for a task's key, which is good for its own job alone
    is_prompt: bool = False  # see Endpoint

    @property
    def name(self) -> str:
        return self.key.name

    def owns(self, owner: str) -> bool:
        return self.key.role == "admin" or self.key.name == owner

    def must_own(self, what: str, owner: str) -> None:
        if not self.owns(owner):
            raise Denied(f"{what} belongs to {owner}; only its owner or an admin may do this")


@dataclass
class Context:
    config: Config
    cluster: Cluster
    supervisor: Supervisor
    addresses: list[str]
    trouble: str = ""  # while set, nothing can be saved
    happened: list[tuple[object, object]] = field(
        default_factory=list
    )  # for those who sleep: what, and its value
    busy_grids: set[str] = field(default_factory=set)
    backups: dict[str, Future[None]] = field(default_factory=dict)
    exports: dict[str, tuple[str, str, int]] = field(
        default_factory=dict
    )  # how far each machine's output is saved
    # A runner may still answer the tickets of an earlier master.
    tickets: Iterator[int] = field(default_factory=lambda: itertools.count(secrets.randbits(62)))
    prompt_orders: dict[Session, list[Order]] = field(default_factory=dict)  # those that need no commit

    @property
    def state(self) -> State:
        return self.cluster.state

    @property
    def store(self) -> Store:
        return self.cluster.store

    @property
    def notice(self) -> str:
        return self.trouble or self.supervisor.notice

    def tell(self, machine: Machine, order: Order) -> None:
        """An order about streams, which rests on nothing that is uncommitted. It is dropped if the machine is away."""
        if machine.session:
            self.prompt_orders.setdefault(machine.session, []).append(order)

    def prune_output(self, machine: str | None = None) -> None:
        """Have this machine, or all, delete the output of the jobs that are gone."""
        kept = self.store.kept(restored_since=self.state.wall - self.config.retention_s)
        self.cluster.apply(events.PassedOn(machine, Keep(self.state.name, *kept)))


@dataclass(frozen=True)
class Endpoint:
    handler: Callable[[Context, Caller, Any], object]
    writes: bool
    admin: bool
    tasks: bool  # a task may ask it about its own job. If the request has no `job`, the handler sees to that
    prompt: bool  # its reply promises nothing that is on disk, and need not wait for the commit


ENDPOINTS: dict[type[Request], Endpoint] = {}
Handler = TypeVar("Handler", bound=Callable[..., object])


def handles(
    writes: bool = False, admin: bool = False, tasks: bool = False, prompt: bool = False
) -> Callable[[Handler], Handler]:
    """The type of the handler's `request` says what it handles."""

    def register(handler: Handler) -> Handler:
        ENDPOINTS[get_type_hints(handler)["request"]] = Endpoint(handler, writes, admin, tasks, prompt)
        return handler

    return register


def page_size(limit: int) -> int:
    return min(max(limit, 0), limits.PAGE_ROWS)


def bounded(number: int) -> int:
    return min(max(number, 0), LARGEST)
