"""The real master, with the simulation in place of its sockets, its clock and its algorithm."""

import itertools
import secrets
from types import SimpleNamespace
from unittest import mock

from gridden_core.records import KeyInfo
from gridden_master import restore, store
from gridden_master.api import Context, Dispatcher
from gridden_master.cluster import Cluster
from gridden_master.model import events, invariants
from gridden_master.model.state import State
from gridden_master.server import Server
from gridden_master.views.machines import sample
from tests.simulation.algorithm import Algorithm

LOST_AFTER_S = 40


class Master:
    def __init__(self, world, folder):
        self.world, self.path = world, folder / store.FILE
        self.config = SimpleNamespace(retention_s=world.random.choice([20, 1e6, 1e6]))
        self.slice_size = world.random.choice([3, 10, 2000, 2000])
        store.create(self.path, {"cluster": "c", "epoch": 0, "public_key": "master"})
        self.store, self.committed_jobs = store.Store(self.path, journal="MEMORY"), 0
        self.restart()
        for name in ("admin", "m0", "m1", "m2"):
            key = KeyInfo(name, "admin" if name == "admin" else "agent", name, 0)
            self.cluster.apply(events.KeysSet(name, [key]))
        self.commit()

    @property
    def state(self):
        return self.cluster.state

    def load(self, slice_size):
        """With seeded numbers, and with small slices, so that commits fall in the middle of long work."""
        number = self.world.random.getrandbits(62)
        with mock.patch.object(secrets, "randbits", lambda _: number):
            return Cluster(self.store, LOST_AFTER_S, self.world.now, self.world.now, slice_size)

    def restart(self):
        self.store.rollback()
        self.loaded = None, None  # it is loaded again only when the store has changed
        self.cluster = self.load(self.slice_size)
        tickets = itertools.count(self.world.random.getrandbits(62))
        context = Context(self.config, self.cluster, SimpleNamespace(notice=""), [], tickets=tickets)
        self.dispatcher = Dispatcher(context, slice_s=0)
        self.server = Server(context, self.dispatcher)
        self.restart_algorithm()

    def restart_algorithm(self):
        self.algorithm, self.answer, self.fresh = Algorithm(self.world.random, self.world.manner), [], True

    def back_up(self):
        self.store.add_sample(sample(self.state), 1e9)
        self.commit()
        self.path.with_suffix(".backup").unlink(missing_ok=True)
        store.copy(self.path, self.path.with_suffix(".backup"))

    def restore(self):
        """The backup stays, so that it can be restored again. Returns the jobs that are held."""
        self.store.close()
        self.path.write_bytes(self.path.with_suffix(".backup").read_bytes())
        self.store = store.Store(self.path, journal="MEMORY")
        held = restore.prepare(self.store, self.world.now).held
        self.restart()
        return held

    def take(self, name, route, data):
        self.server.take(route, name, data)

    def work(self):
        self.cluster.apply(events.Clock(self.world.now, self.world.now))
        self.dispatcher.work()
        self.server.send_prompt(self.world.from_master)

    def expire(self):
        self.dispatcher.start_chore(self.server.expire())

    def schedule(self):
        """Each answer comes one round late."""
        if self.answer:
            faults = self.cluster.apply(events.Placed(self.answer, self.machines_version))
            assert not faults or self.algorithm.manner == "careless", faults
        pending = self.cluster.pending
        if self.fresh:
            pending.calls.clear()
        self.cluster.apply(events.Round(self.fresh))
        calls, pending.calls, self.fresh = pending.calls, [], False
        self.answer, self.machines_version = self.algorithm.answer(calls), self.state.machines_version

    def commit(self):
        self.cluster.commit()
        self.committed_jobs = max(self.committed_jobs, self.state.last_job)
        invariants.check(self.state)
        if self.loaded[0] != (version := (self.store, self.store._db._connection.total_changes)):
            self.loaded = version, lasting(self.load(slice_size=0).state)
        difference = first_difference(lasting(self.state), self.loaded[1])
        assert not difference, f"the store does not load as what is in memory: {difference}"

    def send(self, deliver):
        self.server.send(deliver)

    def live_jobs(self):
        return list(self.state.jobs)

    def is_quiet(self):
        state = self.state
        return not (state.jobs or state.offers or state.placed or state.shared_queues or state.dependents)


def first_difference(ours, theirs):
    if ours == theirs:
        return None
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        return next(f"{key}: {it}" for key in ours if (it := first_difference(ours[key], theirs[key])))
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return first_difference(dict(enumerate(ours)), dict(enumerate(theirs)))
    return f"{ours} != {theirs}"


def lasting(state: State):
    """All that a restart must not change."""
    return {
        "last job": state.last_job,
        "jobs": {number: lasting_of_job(job) for number, job in state.jobs.items()},
        "machines": {name: machine.record for name, machine in state.machines.items()} | state.removed,
        "grids": {
            name: (
                grid.record,
                grid.rows,
                [(step.record, step.subjobs, +step.counts) for step in grid.steps.values()],
            )
            for name, grid in state.grids.items()
        },
        "keys": state.keys,
    }


def lasting_of_job(job):
    tasks = {
        index: (
            task.state,
            task.attempts,
            task.failures,
            task.requeues,
            task.machine,
            task.attempt and lasting_of_attempt(task.attempt),
        )
        for index, task in job.tasks.items()
    }
    what = job.facts, job.spec, job.environment.packed, job.ranges, job.kind.roster
    return *what, job.status, job.tally, job.blockers, job.unstarted, tasks


def lasting_of_attempt(it):
    return (
        it.key,
        it.phase,
        it.placed,
        it.started,
        it.stop,
        it.allocation.machine.name,
        it.allocation.resources,
    )
