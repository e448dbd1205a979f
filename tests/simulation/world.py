"""A whole cluster in one process, under seeded faults: the real master and store, and simulated hosts."""

import random
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import msgspec

from gridden_core import indexes, requests, wire
from gridden_core.errors import NotFound
from gridden_core.jobs import unpack_env
from gridden_core.orders import Kill, Start
from gridden_core.records import EntryPage, JobInfo, Released, Story, TaskInfo
from gridden_master.model import blame, queues
from tests.simulation.host import Host, name_of
from tests.simulation.master import LOST_AFTER_S, Master
from tests.simulation.users import Users

STEPS = 600


class World:
    def __init__(self, seed, folder):
        self.random = random.Random(seed)
        self.manner = self.random.choice(["careful", "careful", "antden", "careless"])
        self.now = 1000.0
        self.network = []  # host, route, direction, message
        self.askers = []  # by serial: the type of the reply, and who wants it
        self.starts, self.outcomes = set(), {}  # by job, index and attempt
        self.held, self.forgotten = set(), set()  # jobs that a restore has held, and that it has lost
        self.may_overlap = set()  # the hosts and jobs for which an admin's command has taken that risk
        self.ordered, self.before_restore = set(), set()  # allocations
        self.doomed, self.doomed_before_restore = set(), set()  # those that were sent a Kill
        self.backup = None  # the jobs and the starts of that time
        self.master = Master(self, folder)
        self.hosts = [Host(self, f"m{number}") for number in range(self.random.randint(1, 3))]
        self.users = Users(self)

    # What must hold whenever a process starts or is killed

    def started(self, host, attempt):
        job, index, number = name = name_of(attempt)
        if attempt.key[0] in self.before_restore:  # an order that was on its way
            return
        assert name not in self.starts, f"attempt {number} of T.{job}.{index} started twice"
        self.starts.add(name)
        assert job <= self.master.committed_jobs, f"J.{job} started before it was on disk"
        assert job not in self.held, f"J.{job} started though it is held"
        if spec := self.users.specs.get(job):
            self.check_conditions(spec, host, attempt)
        for other in self.hosts:
            for copy in other.running:
                if name_of(copy)[:2] == (job, index) and copy.assignment.pausable and other.is_moving(copy):
                    # A machine that was removed by force may start the earlier attempt last.
                    late = {host.name} if number < copy.assignment.attempt else set()
                    assert self.may_overlap & {other.name, job, *late}, f"T.{job}.{index} runs beside a copy"

    def check_conditions(self, spec, host, attempt):
        job, index, _ = name_of(attempt)
        for before in spec.after_each:
            results = (its for name, its in self.outcomes.items() if name[:2] == (before, index))
            assert any("exit:0" in its for its in results), (
                f"T.{job}.{index} started before T.{before}.{index}"
            )
        if len(spec.parts) == 1:
            (part,) = spec.parts
            assert host.name in (part.among or [host.name]) and host.name not in part.not_on
            booked = [it.launch.job for it in host.running if host.runner.by_number[it.key[0]].cpus]
            assert not part.exclusive or set(booked) <= {job}, f"J.{job} has not its machine to itself"
            variables = unpack_env(attempt.launch.variables)
            if part.per_machine and part.count > 1:
                assert set(Counter(variables[b"GRIDDEN_HOSTS"].split(b",")).values()) == {part.per_machine}

    def killed(self, host, attempt):
        job = attempt.launch.job
        if attempt.key[0] in self.doomed_before_restore:  # an order that was on its way
            return
        assert job not in self.forgotten or host.name in self.may_overlap, f"a restore has killed J.{job}"

    # The network

    def ask(self, request, reply=object, then=lambda _: None, otherwise=lambda _: None, key="admin"):
        """Now and then a request is sent twice, as after a lost reply."""
        self.askers.append((reply, then, otherwise))
        for _ in range(self.random.choice([1, 1, 1, 2])):
            self.master.take(key, b"admin", wire.wrap(0, len(self.askers), request))

    def read(self, request, reply):
        """None if it is refused."""
        answers = []
        self.ask(request, reply, answers.append, answers.append)
        while not answers:
            self.master.work()
            self.commit_and_send()
        return None if isinstance(answers[0], NotFound) else answers[0]

    def commit_and_send(self):
        self.master.commit()
        self.send()

    def send(self):
        self.ordered.update(number for it in self.master.state.machines.values() for number in it.allocations)
        for orders in self.master.cluster.pending.orders.values():
            self.doomed.update(it.allocation for it in orders if isinstance(it, Kill))
            self.ordered.update(
                batch.allocation for it in orders if isinstance(it, Start) for batch in it.batches
            )
        self.master.send(self.from_master)

    def from_master(self, route, data):
        if route == b"admin":
            envelope = wire.unwrap(data)
            reply, then, otherwise = self.askers[envelope.serial - 1]
            if failure := envelope.failure():
                assert "bug" not in str(failure) and "damaged" not in str(failure), failure
                otherwise(failure)
            else:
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
            self.master.work()
        for host in self.hosts:
            host.beat()

    def cut_off_for_long(self, host):
        """Until it is lost, while the others stay in touch."""
        host.cut_off = True
        for _ in range(LOST_AFTER_S // 5 + 1):
            self.pass_time(5)
            for _ in range(2):
                while self.network:
                    self.deliver()
                self.commit_and_send()

    def cut_off_the_busiest(self):
        self.users.submit([self.users.long_task_with_a_retry])
        self.hurry()
        host = max(self.hosts, key=lambda host: sum(it.assignment.pausable for it in host.running))
        self.cut_off_for_long(host)
        self.hurry(self.random.choice([0, 4]))
        host.cut_off = False

    def restore_under_new_work(self):
        self.users.submit([self.users.long_task_with_a_retry])
        self.back_up()
        self.users.submit()
        self.hurry()
        self.restore()

    def hurry(self, rounds=5):
        """Everybody gets a turn, with no fault."""
        for _ in range(rounds):
            for host in self.hosts:
                host.run()
                host.relay()
            while self.network:
                self.deliver()
            self.master.work()
            self.master.schedule()
            self.commit_and_send()

    def back_up(self):
        self.master.back_up()
        self.send()
        self.backup = self.master.state.last_job, set(self.starts)

    def restore(self):
        if self.backup is None:
            return self.back_up()
        self.commit_and_send()
        self.pass_time(1)
        last_job, self.starts = self.backup[0], set(self.backup[1])
        self.forgotten |= {number for number in self.users.jobs if number > last_job}
        self.users.jobs = [number for number in self.users.jobs if number <= last_job]
        self.before_restore |= self.ordered
        self.doomed_before_restore |= self.doomed
        self.held = set(self.master.restore())
        self.may_overlap |= self.held
        return None

    def release(self, jobs=None):
        self.held -= self.held if jobs is None else set(jobs)
        self.ask(requests.ReleaseJobs(jobs), Released)

    def fault(self):
        host, anywhere = self.random.choice(self.hosts), self.random.randrange(len(self.network) or 1)
        faults = [
            self.master.restart,
            lambda: (self.master.commit(), self.master.restart()),
            self.master.restart_algorithm,
            self.random.choice([self.back_up, self.restore, self.master.expire]),
            lambda: self.cut_off_for_long(host),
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
        steps = [self.commit_and_send, self.master.schedule, self.master.work, host.run, host.run, host.relay]
        self.random.choice(steps + [self.deliver] * min(len(self.network), 4))()

    # One run

    def live(self):
        """A theme is a fault that comes often, and at the moments when it has most to harm."""
        theme = self.random.choice([None, None, self.restore_under_new_work, self.cut_off_the_busiest])
        fault_rate = 0.01 if theme else self.random.choice([0.01, 0.03, 0.1])
        for step in range(STEPS):
            if step % 75 == 0:
                self.users.submit()
            elif step % 150 == 1 and theme:
                theme()
            elif self.random.random() < fault_rate:
                self.fault()
            elif self.random.random() < 0.04:
                self.users.act()
            elif step % 75 == 50 and self.held:
                self.release()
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
            self.release()
            for host in self.hosts:
                if host.removed:
                    host.start_agent()
                self.ask(requests.ChangeMachine(host.name, "resume"))
            for info in self.read(requests.Wait(self.master.live_jobs()), list[JobInfo]):
                if info.kind == "service":
                    self.ask(requests.Stop([int(info.id[2:])]))
            for _ in range(40):
                self.ordinary_step()
            while self.network:
                self.deliver()
            self.commit_and_send()
            if self.master.is_quiet() and all(host.is_quiet() for host in self.hosts):
                return
            self.pass_time(1)
        raise AssertionError(f"it does not converge: {self.master.live_jobs()}")

    def audit(self):
        for number in self.users.jobs:
            if not (infos := self.read(requests.Wait([number]), list[JobInfo])):
                may_be_gone = self.master.config.retention_s < 100 or number in self.users.deleted
                assert may_be_gone, f"J.{number} was acknowledged and is lost"
                continue
            tasks = self.read(requests.ListTasks(number), list[TaskInfo]) or []
            if self.read(requests.ListEvents(number), Story) is None:  # it has just expired
                continue
            assert infos[0].ended is not None
            assert Counter(task.state for task in tasks) == +Counter(infos[0].counts)
            for state in ("failed", "stopped"):
                listed = self.read(requests.ListTasks(number, state=state), list[TaskInfo])
                assert listed in (None, [task for task in tasks if task.state == state])
            assert infos[0].kind != "gang" or len({task.attempt for task in tasks}) == 1, (
                "a gang is out of step"
            )
            self.audit_entries(number, infos[0], tasks)
            story, spec = self.read(requests.ListEvents(number), Story), self.users.specs[number]
            if story and spec.notify and spec.notify_on != ["failure"]:
                told = [it for it in story.events if it.event == "notified" and "start" not in it.detail]
                assert len(told) == sum(it.event == "finished" for it in story.events), (
                    "an end was not told once"
                )
            for task in tasks:
                if task.result.startswith("exit"):
                    assert task.result in self.outcomes[number, task.index, task.attempt], (
                        "a result is untrue"
                    )
        for grid in self.master.state.grids.values():
            for step in grid.steps.values():
                assert not step.counts["running"]

    def audit_entries(self, number, info, tasks):
        page = self.read(requests.ListEntries([number], ended_since=0), EntryPage)
        if info.kind == "array" and page.entries:  # or it has just expired
            listed = [(index, it.state) for it in page.entries for index in indexes.walk(it.tasks)]
            assert sorted(listed) == [(task.index, task.state) for task in tasks]
        else:
            assert [it.state for it in page.entries] in ([info.state], [])


def simulate(seed):
    """Returns how many attempts started."""
    # A few like jobs count as a flood here, and two failures as many.
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        mock.patch.object(queues, "FLOOD", 3),
        mock.patch.object(blame, "FAILURES", 2),
    ):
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
