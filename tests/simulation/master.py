"""The real master, with the simulation in place of its sockets, its clock and its algorithm."""

from types import SimpleNamespace

import msgspec

from gridden_core import resources, wire
from gridden_core.errors import GriddenError
from gridden_core.orders import Knock, Report
from gridden_core.records import KeyInfo
from gridden_master import store
from gridden_master.books import Books
from gridden_master.model import agents, bids, fit, settle
from gridden_master.service import Asker, Desk
from tests.simulation.algorithm import Algorithm

LOST_AFTER_S = 40


class Master:
    def __init__(self, world, folder):
        self.world, self.path = world, folder / store.FILE
        store.create(self.path, {"cluster": "c", "epoch": 0})
        self.store, self.committed_jobs = store.Store(self.path, journal="MEMORY"), 0
        self.restart()

    def restart(self):
        self.store.rollback()
        self.books = Books(self.store, LOST_AFTER_S, self.world.now, self.world.now)
        self.cluster, self.desk = self.books.cluster, Desk(None, self.books, SimpleNamespace(notice=""), [])
        self.restart_algorithm()

    def restart_algorithm(self):
        self.algorithm, self.answer = Algorithm(self.world.random, self.world.manner), []
        bids.whole_state(self.cluster)

    def back_up(self):
        self.commit()
        self.path.with_suffix(".backup").unlink(missing_ok=True)
        store.copy(self.path, self.path.with_suffix(".backup"))

    def restore(self):
        self.store.close()
        self.path.with_suffix(".backup").replace(self.path)
        self.store = store.Store(self.path, journal="MEMORY")
        self.restart()

    def take(self, name, route, data):
        envelope = wire.unwrap(data)
        if name == "admin":
            self.desk.serve(Asker(KeyInfo(name, "admin", "", 0), route, envelope.serial), envelope.body)
            return
        reports = msgspec.msgpack.decode(envelope.body, type=list[Report])
        try:
            if isinstance(reports[0], Knock):
                agents.knock(self.cluster, name, route, reports[0])
            else:
                agents.receive(self.cluster, name, route, envelope.session, envelope.serial, reports)
        except GriddenError as error:
            self.desk.replies.append((route, 0, wire.wrap_error(0, error)))

    def tick(self):
        self.cluster.now = self.cluster.wall = self.world.now
        settle.tick(self.cluster)

    def schedule(self):
        """Each answer comes one round late."""
        faults = bids.place(self.cluster, self.answer)
        assert not faults or self.algorithm.manner != "careful", faults
        settle.settle(self.cluster)
        bids.fill_windows(self.cluster)
        calls, self.cluster.calls, self.cluster.overtaken = self.cluster.calls, [], False
        self.answer = self.algorithm.answer(calls)

    def commit(self):
        self.books.commit()
        self.committed_jobs = max(self.committed_jobs, self.cluster.last_job)
        check(self.cluster)
        loaded = Books(self.store, LOST_AFTER_S, self.world.now, self.world.now)
        assert durable(loaded.cluster) == durable(self.cluster)

    def send(self, deliver):
        for session, orders in agents.outgoing(self.cluster):
            if not deliver(session.route, wire.wrap(session.number, session.sent, orders)):
                agents.undelivered(self.cluster, session, orders)
        replies, self.desk.replies = self.desk.replies, []
        for route, _, message in replies:
            deliver(route, message)

    def live_jobs(self):
        return list(self.cluster.jobs)


def durable(cluster):
    """A job whose slots hold no task ends as soon as it is loaded."""
    busy = [job for job in cluster.jobs.values() if job.info.counts["waiting"] + job.info.counts["running"]]
    return (
        {job.number: (job.spec, job.info.counts, job.progress.halt, job.tasks) for job in busy},
        {name: machine.record for name, machine in cluster.machines.items()},
        {
            name: (it.record, it.rows, [s.subjobs for s in it.steps.values()])
            for name, it in cluster.grids.items()
        },
    )


def check(cluster):
    """What must hold of a settled model."""
    for machine in cluster.machines.values():
        room = fit.capacity(machine.host)
        for slot in machine.slots.values():
            resources.add(room, slot.resources, -1)
            assert slot.job.slots[slot.number] is slot
        assert room == machine.host.pool.free and room["CPU"]["0"] >= 0, f"{machine.name} is overbooked"
    for job in cluster.jobs.values():
        assert job.info.counts["running"] == sum(task.state == "running" for task in job.tasks.values())
        assert job.unplaced == sum(len(lane.bids) for lane in job.lanes.values())
