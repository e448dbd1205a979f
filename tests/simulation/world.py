"""A whole cluster in one process, under seeded faults: the real master and store, and simulated hosts."""

import random
import tempfile
from collections import Counter
from pathlib import Path

import msgspec

from gridden_core import requests, wire
from gridden_core.records import JobInfo, TaskInfo
from tests.simulation.host import Host
from tests.simulation.master import LOST_AFTER_S, Master
from tests.simulation.users import Users

STEPS = 600


class World:
    def __init__(self, seed, folder):
        self.random = random.Random(seed)
        self.manner = self.random.choice(["careful", "careful", "antden", "careless"])
        self.now = 0.0
        self.network = []  # host, route, direction, message
        self.askers = []  # by serial: the type of the reply, and who wants it
        self.starts, self.outcomes = set(), {}  # by job, index and attempt
        self.retried, self.forgotten = set(), set()
        self.at_backup = None
        self.master = Master(self, folder)
        self.hosts = [Host(self, f"m{number}") for number in range(self.random.randint(1, 3))]
        self.users = Users(self)

    def started(self, job, index, attempt):
        assert (job, index, attempt) not in self.starts, f"attempt {attempt} of T.{job}.{index} started twice"
        self.starts.add((job, index, attempt))
        assert job <= self.master.committed_jobs, f"J.{job} started before it was on disk"

    # The network

    def ask(self, request, reply=object, then=lambda _: None):
        """Now and then a request is sent twice, as after a lost reply."""
        self.askers.append((reply, then))
        for _ in range(self.random.choice([1, 1, 1, 2])):
            self.master.take("admin", b"admin", wire.wrap(0, len(self.askers), request))

    def read(self, request, reply):
        answers = []
        self.ask(request, reply, answers.append)
        self.commit_and_send()
        return answers[0]

    def commit_and_send(self):
        self.master.commit()
        self.master.send(self.from_master)

    def from_master(self, route, data):
        if route == b"admin":
            envelope = wire.unwrap(data)
            reply, then = self.askers[envelope.serial - 1]
            if not envelope.error:
                then(msgspec.msgpack.decode(envelope.body, type=reply))
            return True
        for host in self.hosts:
            if host.route == route:
                self.network.append((host, route, "down", data))
                return True
        return self.random.random() < 0.5  # the socket may not know yet that its peer has gone

    def deliver(self):
        host, route, direction, data = self.network.pop(0)
        if host.cut_off:
            return
        if direction == "up":
            self.master.take(host.name, route, data)
        elif route == host.route:
            host.receive(data)

    # Time and faults

    def pass_time(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.master.tick()
        for host in self.hosts:
            host.beat()

    def back_up_or_restore(self):
        if self.at_backup is None:
            self.master.back_up()
            self.master.send(self.from_master)
            self.at_backup = set(self.users.jobs)
            return
        self.master.restore()
        self.users.jobs = sorted(self.at_backup)
        self.network.clear()
        for host in self.hosts:
            host.to_runner.clear()
            host.reboot()
        self.starts.clear()
        self.at_backup = None

    def fault(self):
        host, anywhere = self.random.choice(self.hosts), self.random.randrange(len(self.network) or 1)
        faults = [
            self.master.restart,
            lambda: (self.master.commit(), self.master.restart()),
            self.master.restart_algorithm,
            self.back_up_or_restore,
            host.start_agent,
            host.start_runner,
            host.reboot,
            lambda: setattr(host, "cut_off", not host.cut_off),
            lambda: self.pass_time(self.random.choice([5, 15, LOST_AFTER_S + 5])),
        ]
        if self.network:
            faults += 2 * [
                lambda: self.network.pop(anywhere),
                lambda: self.network.append(self.network[anywhere]),
                lambda: self.network.append(self.network.pop(anywhere)),
            ]
        self.random.choice(faults)()

    def ordinary_step(self):
        host = self.random.choice(self.hosts)
        steps = [self.commit_and_send, self.master.schedule, host.run, host.run, host.relay]
        self.random.choice(steps + [self.deliver] * min(len(self.network), 4))()

    # One run

    def live(self):
        fault_rate = self.random.choice([0.01, 0.03, 0.1])
        for step in range(STEPS):
            if step % 75 == 0:
                self.users.submit()
            elif self.random.random() < fault_rate:
                self.fault()
            elif self.random.random() < 0.04:
                self.users.act()
            elif step % 20 == 0:
                self.pass_time(1)
            else:
                self.ordinary_step()

    def heal(self):
        """Mend every fault and stop the services. All the rest must then end by itself."""
        self.manner = "careful"
        self.master.restart_algorithm()
        for host in self.hosts:
            host.cut_off = False
            host.start_agent()
        for _ in range(500):
            for host in self.hosts:
                self.ask(requests.ChangeMachine(host.name, "resume"))
            for info in self.read(requests.Wait(self.master.live_jobs()), list[JobInfo]):
                if info.kind == "service":
                    self.ask(requests.Stop(int(info.id[2:])))
            for _ in range(40):
                self.ordinary_step()
            while self.network:
                self.deliver()
            self.commit_and_send()
            if not self.master.live_jobs() and all(host.idle() for host in self.hosts):
                return
            self.pass_time(1)
        raise AssertionError(f"it does not converge: {self.master.live_jobs()}")

    def audit(self):
        for number in self.users.jobs:
            (info,) = self.read(requests.Wait([number]), list[JobInfo])
            tasks = self.read(requests.ListTasks(number), list[TaskInfo])
            assert info.ended is not None
            assert Counter(task.state for task in tasks) == +Counter(info.counts)
            for task in tasks:
                if task.result.startswith("exit"):
                    assert task.result == self.outcomes[number, task.index, task.attempt], (
                        "a result is untrue"
                    )


def simulate(seed):
    """Returns how many attempts started."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        world = World(seed, Path(folder))
        try:
            world.live()
            world.heal()
            world.audit()
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        finally:
            world.master.store.close()
        return len(world.starts)
