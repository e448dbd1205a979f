"""Keys that tasks have made for themselves, and that their runners vouch for. Each is good while its attempt runs.

None is stored. A task has its key vouched for again before each new connection.
"""

from collections import OrderedDict

from gridden_core.consoles import Target
from gridden_core.keys import is_key
from gridden_core.orders import KeyKnown
from gridden_core.records import KeyInfo
from gridden_master.api.context import Caller, Context
from gridden_master.api.streams import live_attempt
from gridden_master.model.state import Attempt

_MOST = 100_000


class TaskKeys:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._holders = OrderedDict[str, Target]()  # by public key; the one that was used last is last

    def add(self, attempt: Attempt, public_key: str) -> None:
        if is_key(public_key):
            self._holders.setdefault(
                public_key, Target(attempt.task.job.number, attempt.task.index, attempt.number)
            )
            self._context.tell(attempt.allocation.machine, KeyKnown(public_key))
        if len(self._holders) > _MOST:
            self._holders.popitem(last=False)

    def caller(self, public_key: str, route: bytes = b"", serial: int = 0) -> Caller | None:
        it = self._holders.get(public_key)
        if not (it and (attempt := live_attempt(self._context.state, it.job, it.index, it.attempt))):
            return None
        self._holders.move_to_end(public_key)
        return Caller(KeyInfo(attempt.task.job.facts.owner, "user", public_key, 0), route, serial, it.job)
