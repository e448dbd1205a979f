"""Drives a master in this process, for tests that count its work or look inside it."""

from types import SimpleNamespace

import msgspec

from gridden_core import resources, wire
from gridden_core.orders import Beat, Description, Holdings, Knock, Result, Start
from gridden_core.protocol import Placement, task_id
from gridden_core.records import KeyInfo, Receipt
from gridden_core.requests import Submit
from gridden_master import store
from gridden_master.api import Caller, Context, Dispatcher
from gridden_master.cluster import Cluster
from gridden_master.model import events, fit, invariants

ADMIN = KeyInfo("root", "admin", "", 0)


class Offline:
    def __init__(self, path, lost_after_s=300):
        self.store = store.Store(path, journal="MEMORY")
        self.cluster = Cluster(self.store, lost_after_s, 0, 1)
        self.state = self.cluster.state
        self.dispatcher = Dispatcher(Context(None, self.cluster, SimpleNamespace(notice=""), []), slice_s=0)
        self.slices = 0  # that the last request took

    @classmethod
    def empty(cls, path):
        store.create(path, {"cluster": "c", "epoch": 0, "public_key": "key"})
        return cls(path)

    def ask(self, request, reply=object, key=ADMIN):
        self.dispatcher.serve(Caller(key, b"", 1), wire.unwrap(wire.wrap(0, 1, request)).body)
        self.slices = 1
        while not self.dispatcher.replies:
            self.slices += 1
            self.dispatcher.work()
        envelope = wire.unwrap(self.dispatcher.replies.pop()[2])
        if failure := envelope.failure():
            raise failure
        return msgspec.msgpack.decode(envelope.body, type=reply)

    def submit(self, *specs, owner="root"):
        receipts = self.ask(
            Submit(list(specs), f"token {self.state.last_job}"), list[Receipt], KeyInfo(owner, "user", "", 0)
        )
        return [int(receipt.id[2:]) for receipt in receipts]

    def settle(self, now=None):
        self.cluster.apply(events.Clock(now or self.state.now, self.state.wall))
        while self.state.agenda or self.state.agenda.next_timer <= self.state.now:
            self.cluster.apply(events.Clock(self.state.now, self.state.wall))
        invariants.check(self.state)

    def connect(self, name, cores, more=()):
        self.cluster.apply(events.Knocked(name, b"", Knock(name, "run", "")))
        description = Description(name, "default", ["slave"], [("CPU", "0", cores * 1024), *more])
        self.report(name, description, Beat(), Holdings(self.state.sessions[name].number, name, [], []))

    def report(self, name, *reports):
        session = self.state.sessions[name]
        self.cluster.apply(events.Reported(name, b"", session.number, session.received + 1, reports))

    def place(self):
        """By first fit. Returns the ids of the offers that were placed."""
        self.settle()
        self.cluster.apply(events.Round(fresh=False))
        rooms, placements = {ip: fit.free(host) for ip, host in self.state.hosts.items()}, []
        for jobid, offer in sorted(self.state.offers.items(), key=lambda pair: pair[1].job.number):
            for rank, part in enumerate(it for it in offer.terms.parts for _ in range(it.count)):
                for ip, room in rooms.items():
                    if ip not in part.not_on and (picked := resources.pick(part.resources, room)):
                        resources.add(room, picked, -1)
                        placements.append(Placement(jobid, task_id(jobid, rank + 1), ip, picked))
                        break
        assert not self.cluster.apply(events.Placed(placements, self.state.machines_version))
        self.settle()
        return list(dict.fromkeys(placement.jobid for placement in placements))

    def starts(self):
        """Those that have been ordered since the last call."""
        orders, self.cluster.pending.orders = self.cluster.pending.orders, {}
        return [order for its in orders.values() for order in its if isinstance(order, Start)]

    def finish(self, result="exit:0", duration_s=0.001):
        """Every attempt that has been sent ends so. Returns their jobs, in order."""
        jobs = []
        for name, machine in self.state.machines.items():
            attempts = [
                it for allocation in machine.allocations.values() for it in allocation.attempts.values()
            ]
            jobs += [it.task.job.number for it in attempts]
            self.report(name, *(Result(it.key, result, "", 1, duration_s) for it in attempts))
        self.settle()
        return jobs

    def writes(self):
        """How many there have been since the last call."""
        count = len(self.cluster.pending.writes)
        self.cluster.commit()
        return count
