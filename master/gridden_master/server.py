"""The master without its sockets and clock: takes messages, commits a batch, and only then sends."""

import logging
from collections.abc import Callable

import msgspec

from gridden_core import wire
from gridden_core.errors import BadInput, Denied, GriddenError
from gridden_core.link import unknown_key
from gridden_core.orders import Answer, Holdings, Knock, Report
from gridden_core.records import KeyInfo
from gridden_master.api import Caller, Context, Dispatcher
from gridden_master.api.context import Steps
from gridden_master.model import events

log = logging.getLogger("master")

_ORDERS_PER_MESSAGE = 100

_decode_reports = msgspec.msgpack.Decoder(list[Report]).decode


class Server:
    def __init__(self, context: Context, dispatcher: Dispatcher) -> None:
        self._context, self._dispatcher = context, dispatcher

    def take(self, route: bytes, public_key: str, frame: bytes | memoryview) -> None:
        """One message, whose sender has proved this key."""
        serial = 0
        try:
            envelope = wire.unwrap(frame)
            serial = envelope.serial
            key = self._context.state.keys.get(public_key)
            if key is None:
                raise unknown_key()
            self._check_protocol(key, envelope)
            if key.role == "agent" and (envelope.session or not serial):
                self._from_agent(key.name, route, envelope)
            elif envelope.session or not serial:
                raise Denied(f"the key of {key.name} is a person's, and cannot speak for a machine")
            else:
                self._dispatcher.serve(Caller(key, route, serial), envelope.body)
            return
        except wire.Malformed as error:
            failure: GriddenError = BadInput(f"the master cannot read this message: {error}")
        except GriddenError as error:
            failure = error
        self._dispatcher.replies.append((route, serial, wire.wrap_error(serial, failure)))

    def send(self, transmit: Callable[[bytes, bytes], bool]) -> None:
        """Call right after a commit. `transmit` returns False for a peer that has gone."""
        cluster, dispatcher = self._context.cluster, self._dispatcher
        orders, cluster.pending.orders = cluster.pending.orders, {}
        replies, dispatcher.replies = dispatcher.replies, []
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
            cluster.apply(event)
        for line in cluster.pending.log:
            log.info("%s", line)
        cluster.pending.log.clear()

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
            context.happened += [((name, it.ticket), it) for it in reports if isinstance(it, Answer)]
            if opens:
                cluster.flush()
                context.prune_output(name)
