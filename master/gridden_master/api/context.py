"""What handlers work with, and how they are found."""

import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, get_type_hints

from gridden_core import limits
from gridden_core.errors import Denied
from gridden_core.indexes import LARGEST
from gridden_core.orders import Keep
from gridden_core.records import KeyInfo
from gridden_core.requests import Request
from gridden_master.cluster import Cluster
from gridden_master.config import Config
from gridden_master.model import events
from gridden_master.model.state import State
from gridden_master.store import Store
from gridden_master.supervisor import Supervisor

T = TypeVar("T")


class Until(NamedTuple):
    """A handler yields this to sleep until all of these have happened. It gets the last one's value, or None."""

    awaited: set[object]
    timeout_s: float


# A handler that takes long, or waits, is a generator. Where it yields None, other requests may be served.
Steps = Generator[Until | None, Any, T]


@dataclass(slots=True)
class Caller:
    key: KeyInfo
    route: bytes
    serial: int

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
    tickets: Iterator[int] = field(default_factory=itertools.count)

    @property
    def state(self) -> State:
        return self.cluster.state

    @property
    def store(self) -> Store:
        return self.cluster.store

    @property
    def notice(self) -> str:
        return self.trouble or self.supervisor.notice

    def prune_output(self, machine: str | None = None) -> None:
        """Have this machine, or all, delete the output of the jobs that are gone."""
        kept = self.store.kept(restored_since=self.state.wall - self.config.retention_s)
        self.cluster.apply(events.PassedOn(machine, Keep(self.state.name, *kept)))


@dataclass(frozen=True)
class Endpoint:
    handler: Callable[[Context, Caller, Any], object]
    writes: bool
    admin: bool


ENDPOINTS: dict[type[Request], Endpoint] = {}
Handler = TypeVar("Handler", bound=Callable[..., object])


def handles(writes: bool = False, admin: bool = False) -> Callable[[Handler], Handler]:
    """The type of the handler's `request` says what it handles."""

    def register(handler: Handler) -> Handler:
        ENDPOINTS[get_type_hints(handler)["request"]] = Endpoint(handler, writes, admin)
        return handler

    return register


def page_size(limit: int) -> int:
    return min(max(limit, 0), limits.PAGE_ROWS)


def bounded(number: int) -> int:
    return min(max(number, 0), LARGEST)
