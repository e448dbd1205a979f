"""The master's loop: read a bounded batch, apply it, commit once, then send."""

import gc
import logging
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait

import zmq

from gridden_core import daemon, files
from gridden_core.errors import GriddenError
from gridden_core.orders import Ack, Lease, Release
from gridden_master import startup, store
from gridden_master.api import Context, Dispatcher
from gridden_master.cluster import Cluster, OutOfStep
from gridden_master.config import Config
from gridden_master.model import events
from gridden_master.server import Server
from gridden_master.store import Damaged, Unwritable
from gridden_master.supervisor import Supervisor
from gridden_master.views.machines import sample

log = logging.getLogger("master")

TICK_S = 0.5
STALL_S = 1.0  # a longer turn of the loop counts as this long: nobody could be heard meanwhile
SAMPLE_EVERY_S = 10
GATHER_S = 0.02  # when only acknowledgements wait
PLACEMENT_S = 0.001  # for the algorithm's answer, so that a job and its placement share a sync
NEVER = math.inf


def run(config: Config) -> None:
    os.umask(0o077)
    daemon.raise_descriptor_limit()
    # The model is millions of long-lived objects, which the default thresholds would walk again and again.
    gc.set_threshold(50_000, 20, 50)
    files.require_local(config.state, "give a --state")
    with files.claim(config.state, "master"):
        path = config.state / store.FILE
        try:
            Master(config).run()
        except Damaged as error:
            raise Damaged(error.cause, path) from None
        except Unwritable as error:
            raise GriddenError(f"cannot use {path}: {error}") from None


class Master:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._signals, self._systemd = daemon.Signals(), daemon.Systemd()
        self._store = startup.open_store(config.state)
        self._check = ThreadPoolExecutor(1).submit(store.check, self._store.path)
        wait([self._check], 0.05)  # a large store is checked while it serves
        self._stop_if_damaged()
        supervisor = Supervisor(config, startup.choose_algorithm(config, self._store))
        self._listener = startup.listen(config, self._store)
        self._metrics = None
        if config.metrics:
            from gridden_master.metrics import Metrics

            self._metrics = Metrics(config.metrics)
        self._now = self._woke = time.monotonic()
        cluster = self._load()
        startup.ensure_admin(config, cluster, self._listener.port)
        self._context = Context(config, cluster, supervisor, startup.addresses(config, self._listener.port))
        self._dispatcher = Dispatcher(self._context)
        self._server = Server(self._context, self._dispatcher)
        self._replied = self._tick_at = self._sample_at = self._expire_at = self._refusal_logged = 0.0
        self._batch_began = self._commit_at = NEVER

    def run(self) -> None:
        context = self._context
        log.info("listening on %s, with the algorithm %s", context.addresses[0], context.supervisor.running)
        self._systemd.ready()
        try:
            while self._signals.fd not in (ready := self._wait()):
                try:
                    self._step(ready)
                    if self._now >= self._commit_at:
                        self._commit_and_send()
                except (GriddenError, MemoryError):
                    raise
                except Exception as error:
                    self._start_over(error.__cause__ if isinstance(error, OutOfStep) else error)
        finally:
            context.supervisor.close()
        self._store.close()
        log.info("stopped; the tasks run on")

    def _wait(self) -> dict[object, int]:
        context, listener = self._context, self._listener
        sources: list[tuple[object, int]] = [
            (source, zmq.POLLIN) for source in (listener.socket, listener.zap, self._signals.fd)
        ]
        if pipe := context.supervisor.pipe:
            sources.append((pipe.read_fd, zmq.POLLIN))
            if pipe.unsent:
                sources.append((pipe.write_fd, zmq.POLLOUT))
        due = min(self._tick_at, self._commit_at, self._dispatcher.due)
        if not context.trouble:
            agenda = context.state.agenda
            can_ask = pipe and not pipe.asking and context.cluster.pending.wants_round
            due = 0 if agenda or can_ask else min(due, agenda.next_timer, context.supervisor.due)
        left_s = due - self._now - (time.monotonic() - self._woke)
        ready: dict[object, int] = dict(zmq.zmq_poll(sources, math.ceil(max(left_s, 0) * 1000)))  # type: ignore[arg-type]
        before, self._woke = self._woke, time.monotonic()
        self._now += min(self._woke - before, STALL_S)
        return ready

    def _step(self, ready: dict[object, int]) -> None:
        context, listener, supervisor = self._context, self._listener, self._context.supervisor
        context.cluster.apply(events.Clock(self._now, time.time()))
        if listener.zap in ready:
            for address in listener.admit(self._server.knows):
                if self._now > self._refusal_logged + 1:
                    self._refusal_logged = self._now
                    log.warning("refused an unknown key from %s", address)
        if supervisor.pipe and (supervisor.pipe.read_fd in ready or supervisor.pipe.write_fd in ready):
            supervisor.listen(context.cluster)
        if listener.socket in ready:
            for route, public_key, frame in listener.receive():
                self._server.take(route, public_key, frame.buffer)
        if self._now >= self._tick_at:
            self._tick()
        if not context.trouble:
            supervisor.ask(context.cluster)  # it keeps nothing, so it need not wait for the commit
        self._dispatcher.work()
        self._server.send_prompt(listener.send)
        self._batch_began = min(self._batch_began, self._now)
        self._commit_at = self._batch_began + self._patience_s()

    def _patience_s(self) -> float:
        """How long the batch may stay open. A sync is the dearest step, so it is shared where nobody waits."""
        pipe = self._context.supervisor.pipe
        if self._dispatcher.replies:
            return PLACEMENT_S if pipe and pipe.asking else 0
        orders = (order for its in self._context.cluster.pending.orders.values() for order in its)
        if all(isinstance(order, Ack | Release | Lease) for order in orders):
            return GATHER_S
        return PLACEMENT_S if self._batch_began < self._replied + PLACEMENT_S or (pipe and pipe.asking) else 0

    def _commit_and_send(self) -> None:
        cluster = self._context.cluster
        if not self._context.trouble:
            cluster.commit()
        self._batch_began = self._commit_at = NEVER
        if self._dispatcher.replies:
            self._replied = self._now
        self._server.send(self._listener.send)
        if self._metrics:
            self._metrics.count(cluster.pending)
        cluster.pending.outcomes.clear()
        cluster.pending.waits.clear()

    def _tick(self) -> None:
        context, now = self._context, self._now
        self._tick_at = now + TICK_S
        self._systemd.alive()
        self._stop_if_damaged()
        if context.trouble:
            if self._store.has_room():
                log.info("the state can be saved again")
                context.cluster, context.trouble = self._load(), ""
            return
        if now >= self._sample_at:
            self._sample_at = now + SAMPLE_EVERY_S
            self._store.add_sample(sample(context.state), self._config.retention_s)
        if now >= self._expire_at:
            self._expire_at = now + min(self._config.retention_s / 10, 600)
            self._dispatcher.start_chore(self._server.expire())
        if self._metrics:
            self._metrics.update(context.state, context.supervisor)

    def _start_over(self, error: BaseException | None) -> None:
        """The model is ahead of the disk, so forget it and all that it meant to say."""
        context = self._context
        if isinstance(error, Damaged):
            raise error
        if isinstance(error, Unwritable):
            context.trouble = (
                f"the master cannot save its state in {self._config.state} ({error}); free some space"
            )
            log.error("%s", context.trouble)
        else:
            context.trouble = f"the master met a bug ({error!r}) and is reloading its state; try again"
            log.error("%s", context.trouble, exc_info=error)
        self._store.rollback()
        context.supervisor.close()
        context.exports.clear()
        context.cluster = self._load()
        self._dispatcher.fail_all(GriddenError(context.trouble))
        self._commit_and_send()

    def _load(self) -> Cluster:
        return Cluster(self._store, self._config.lost_after_s, self._now, time.time())

    def _stop_if_damaged(self) -> None:
        if self._check.done() and isinstance(error := self._check.exception(), Damaged):
            raise error
