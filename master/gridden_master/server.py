"""The master without its sockets and clock: takes messages, commits a batch, and only then sends."""

import logging
from collections.abc import Callable

import msgspec

from gridden_core import wire
from gridden_core.errors import BadInput, Denied, GriddenError
from gridden_core.link import unknown_key
from gridden_core.orders import Answer, Arrived, Aside, Holdings, Knock, Order, Report
from gridden_core.records import KeyInfo
from gridden_master.api import Caller, Context, Dispatcher
from gridden_master.api.barriers import Barriers
from gridden_master.api.context import Steps
from gridden_master.api.task_keys import TaskKeys
from gridden_master.model import attempts, events
from gridden_master.model.state import Session

log = logging.getLogger("master")

_ORDERS_PER_MESSAGE = 100

Transmit = Callable[[bytes, bytes], bool]  # to a route. False for a peer that has gone

_decode_reports = msgspec.msgpack.Decoder(list[Report]).decode


class Server:
    def __init__(self, context: Context, dispatcher: Dispatcher) -> None:
        self._context, self._dispatcher = context, dispatcher
        self._task_keys, self._barriers = TaskKeys(context), Barriers(context)

    def knows(self, public_key: str) -> bool:
        return self._caller(public_key) is not None

    def take(self, route: bytes, public_key: str, frame: bytes | memoryview) -> None:
        """One message, whose sender has proved this key."""
        serial = 0
        try:
            envelope = wire.unwrap(frame)
            serial = envelope.serial
            caller = self._caller(public_key, route, serial)
            if caller is None:
                raise unknown_key()
            self._check_protocol(key := caller.key, envelope)
            if key.role == "agent" and (envelope.session or not serial):
                self._from_agent(key.name, route, envelope)
            elif envelope.session or not serial:
                raise Denied(f"the key of {key.name} is a person's, and cannot speak for a machine")
            else:
                self._dispatcher.serve(caller, envelope.body)
            return
        except wire.Malformed as error:
            failure: GriddenError = BadInput(f"the master cannot read this message: {error}")
        except GriddenError as error:
            failure = error
        self._dispatcher.replies.append((route, serial, wire.wrap_error(serial, failure)))

    def send(self, transmit: Transmit) -> None:
        """Call right after a commit."""
        cluster, dispatcher = self._context.cluster, self._dispatcher
        orders, cluster.pending.orders = cluster.pending.orders, {}
        replies, dispatcher.replies = dispatcher.replies, []
        self._transmit(transmit, orders, replies)
        for line in cluster.pending.log:
            log.info("%s", line)
        cluster.pending.log.clear()

    def send_prompt(self, transmit: Transmit) -> None:
        """What belongs to streams, and waits for no commit."""
        context, dispatcher = self._context, self._dispatcher
        orders, context.prompt_orders = context.prompt_orders, {}
        replies, dispatcher.prompt_replies = dispatcher.prompt_replies, []
        self._transmit(transmit, orders, replies)

    def _transmit(
        self, transmit: Transmit, orders: dict[Session, list[Order]], replies: list[tuple[bytes, int, bytes]]
    ) -> None:
        undelivered = []
        for session, its in orders.items():
            for at in range(0, len(its), _ORDERS_PER_MESSAGE):
                session.sent += 1
                some = its[at : at + _ORDERS_PER_MESSAGE]
                if not transmit(session.route, wire.wrap(session.number, session.sent, some)):
                    undelivered.append(events.Undelivered(session, some))
        for route, _, message in replies:
            transmit(route, message)
        for event in undelivered:
            self._context.cluster.apply(event)

    def expire(self) -> Steps[None]:
        """A chore: delete the jobs that are past their retention, and their output."""
        context, store, expired = self._context, self._context.store, False
        now, size = context.state.wall, context.state.slice_size
        while store.expire(now - context.config.retention_s, now, size // 10 + 1):
            expired = True
            yield None
        if expired:
            context.prune_output()
        while store.collect_garbage(size):
            yield None

    def _caller(self, public_key: str, route: bytes = b"", serial: int = 0) -> Caller | None:
        key = self._context.state.keys.get(public_key)
        return Caller(key, route, serial) if key else self._task_keys.caller(public_key, route, serial)

    def _check_protocol(self, key: KeyInfo, envelope: wire.Envelope) -> None:
        if envelope.protocol != wire.PROTOCOL:
            if key.role == "agent" and not envelope.serial:
                reason = f"its agent speaks protocol {envelope.protocol}, and the master {wire.PROTOCOL}"
                self._context.cluster.apply(events.TurnedAway(key.name, reason))
            raise GriddenError(
                f"the master speaks protocol {wire.PROTOCOL} and this gridden {envelope.protocol}; "
                "install the same release on both"
            )

    def _from_agent(self, name: str, route: bytes, envelope: wire.Envelope) -> None:
        context, cluster, reports = self._context, self._context.cluster, _decode_reports(envelope.body)
        if context.trouble:
            raise GriddenError(context.trouble)
        if reports and isinstance(reports[0], Knock):
            cluster.apply(events.Knocked(name, route, reports[0]))
            return
        if opens := any(isinstance(report, Holdings) for report in reports[:3]):
            cluster.flush()  # what the runner holds is compared with the store too
        if cluster.apply(events.Reported(name, route, envelope.session, envelope.serial, reports)):
            if opens:
                context.happened.append((name, None))
                cluster.flush()
                context.prune_output(name)
            for report in reports:
                if isinstance(report, Aside):
                    self._take_aside(name, report)

    def _take_aside(self, name: str, report: Aside) -> None:
        if isinstance(report, Answer):
            self._context.happened.append(((name, report.ticket), report))
        elif attempt := attempts.find(self._context.state.machines[name], report.key):
            if isinstance(report, Arrived):
                self._barriers.arrive(attempt, report)
            else:
                self._task_keys.add(attempt, report.public_key)
