"""A simulated machine: the real models of the agent and the runner, with pretend processes."""

import msgspec

from gridden_agent.runner import journal
from gridden_agent.runner.allocations import Allocations
from gridden_agent.session import Broken, Session
from gridden_core import wire
from gridden_core.cards import Card
from gridden_core.consoles import Reply
from gridden_core.jobs import unpack_env
from gridden_core.orders import (
    Beat,
    Challenge,
    Description,
    Dismiss,
    Export,
    Exported,
    KeyKnown,
    Lease,
    Order,
    Pass,
    Relayed,
    Replied,
    Result,
    RunnerOrder,
    Switch,
    Switched,
    TaskKey,
)
from tests.simulation.ranks import Ranks

CORES = 2
EXCLUSIVE_GRACE_S = 7  # tells a host that a job has --exclusive
CARDS = [
    Card("0", "big", 80_000, False),
    Card("1", "small", 16_000, False),
    Card("2", "small", 16_000, False),
]


class Host:
    def __init__(self, world, name):
        self.world, self.name, self.chance = world, name, world.random.random
        self.boot, self.journal, self.runner = "boot", [], Allocations("")
        self.cut_off = False
        self.broken = world.random.choice([None, None, None, "machine", "1"])  # what fails every task
        self.envsoft = {"app": "1"}
        self.start_runner()

    # Faults

    def start_runner(self):
        past = journal.recover(self.journal, self.boot, f"token {self.chance()}", self.world.now)
        self.runner = Allocations(past.token, past.results, self.runner.served)
        self.journal = [journal.Header(journal.FORMAT, self.boot, past.token), *past.results]
        self.running, self.to_runner = {}, []  # the first has each attempt's outcome to come
        self.ranks, self.task_keys = Ranks(self), {}
        self.start_agent()

    def start_agent(self):
        del self.to_runner[self.world.random.randint(0, len(self.to_runner)) :]
        self.to_agent, self.agent_run, self.removed = [], f"run {self.chance()}", False
        self.reconnect()

    def reboot(self):
        self.boot += "'"
        del self.journal[self.world.random.randint(0, len(self.journal)) :]  # it was never synced
        self.start_runner()

    # The agent

    def reconnect(self):
        self.route, self.session = self.world.random.randbytes(8), Session(self.world.now)
        if not self.removed:
            self.send(self.session.knock(self.name, self.agent_run, self.runner.token))

    def send(self, outgoing):
        self.world.network.append((self, self.route, "up", wire.wrap(*outgoing)))

    def receive(self, data):
        envelope = wire.unwrap(data)
        try:
            if envelope.error:
                self.removed |= envelope.error[0] == "NotFound"
                raise Broken
            orders = msgspec.msgpack.decode(envelope.body, type=list[Order])
            for order in self.session.from_master(self.world.now, envelope.session, envelope.serial, orders):
                if isinstance(order, Switch):
                    self.switch(order)
                elif isinstance(order, Export):
                    self.send(self.session.to_master([Exported(order.ticket, [])]))
                elif isinstance(order, Dismiss):
                    self.removed = True
                    raise Broken
                elif isinstance(order, RunnerOrder):
                    self.to_runner.append(order)
        except Broken:
            self.reconnect()

    def switch(self, order):
        fails = self.chance() < 0.15
        self.envsoft = {order.key: "" if fails else order.value}
        self.send(
            self.session.to_master([self.description(), Switched(order.key, order.value, "no" * fails)])
        )

    def description(self):
        resources = [("CPU", "0", CORES * 1024), *(("PORT", str(port), 1) for port in range(CORES))]
        resources += [("GPU", card.id, 1) for card in CARDS]
        roles = ["slave", "master", "ingress"] if self.name == "m0" else ["slave"]
        return Description(
            self.name,
            "default",
            roles,
            resources,
            {"rack": self.name},
            self.envsoft,
            True,
            ["app"],
            cards=CARDS,
        )

    def beat(self):
        try:
            self.session.tick(self.world.now)
        except Broken:
            self.reconnect()
        if self.session.open:
            self.send(self.session.to_master([Beat(sent=self.world.now)]))

    def relay(self):
        was_open, reports, self.to_agent = self.session.open, self.to_agent, []
        try:
            reports = self.session.from_runner(reports)
        except Broken:
            self.reconnect()
            return
        if reports and not was_open:
            reports = [self.description(), Beat(sent=self.world.now), *reports]
        if reports:
            self.send(self.session.to_master(reports))

    # The runner

    def run(self):
        while self.to_runner and self.chance() < 0.9:
            self.obey(self.to_runner.pop(0))
        for attempt, outcome in list(self.running.items()):
            allocation = self.runner.by_number[attempt.key[0]]
            lasts = outcome != "stopped" and attempt.launch.argv[0] == b"long"
            if self.is_moving(attempt) or outcome == "stopped":
                if outcome == "exit:0" and (attempt.launch.is_idle or not self.ranks.is_through(attempt)):
                    continue
                if self.chance() < 0.02:
                    self.task_keys[key := self.world.random.randbytes(20).hex()] = attempt
                    self.runner.tell(TaskKey(attempt.key, key))
                elif self.chance() < (0.02 if lasts else 0.4):
                    self.end(allocation, attempt, self.running.pop(attempt))
                elif self.chance() < 0.1:
                    self.runner.found_slow(allocation)
        if self.chance() < 0.1:
            self.runner.hold_back("it has too few descriptors")
        while self.chance() < 0.9 and (allocation := self.runner.next_ready(self.world.now)):
            self.begin(allocation)
        self.to_agent += self.runner.take_reports()

    def obey(self, order):
        if isinstance(order, Relayed):
            target = order.target
            runs = (target.job, target.index, target.attempt) in map(name_of, self.running)
            self.runner.tell(
                Replied(order.ticket, Reply(out=repr(target).encode()) if runs else Reply("absent"))
            )
        elif isinstance(order, Pass):
            self.ranks.let_pass(order)
        elif isinstance(order, KeyKnown) and order.public_key in self.task_keys:
            self.world.users.act_as_a_task(order.public_key, self.task_keys[order.public_key].launch.job)
        elif attempt := self.runner.obey(order):
            self.world.killed(self, attempt)
            self.running[attempt] = "stopped"
        if isinstance(order, Challenge | Lease):
            self.ranks.tell_again(only_waiting=isinstance(order, Lease))

    def begin(self, allocation):
        self.journal.append(journal.Began(allocation.queue[0].key))
        attempt = self.runner.begin(allocation, self.world.now)
        launch, told = attempt.launch, attempt.assignment
        assert launch.env == unpack_env(launch.variables).get(b"ENV", b""), "a task has another's environment"
        is_other_kind = any(name in told.variables for name in (b"UGPSM", b"TASK_NUMBER"))
        assert told.variables in (b"", b"GRIDDEN_ITEM=line %d" % told.index) or is_other_kind
        self.world.started(self, attempt)
        self.ranks.begin(attempt)
        works = self.chance() < 0.9 and not self.is_broken(allocation)
        self.running[attempt] = (
            "exit:0" if works else self.world.random.choice(["exit:1", "exit:1", "timeout"])
        )
        models = [CARDS[int(id_)].model for kind, id_, _ in allocation.grant.resources if kind == "GPU"]
        models = (
            models[:1] if launch.grace_s == EXCLUSIVE_GRACE_S else models
        )  # the rest come with the machine
        assert len(set(models)) < 2, "a task has cards of two models"
        assert b"big" not in launch.argv or models == ["big"], "a task has not the card that it asked for"
        assert sum(self.runner.by_number[it.key[0]].cpus for it in self.running) <= CORES, (
            f"{self.name} is overbooked"
        )

    def is_broken(self, allocation):
        return self.broken == "machine" or ("GPU", self.broken, 1) in allocation.grant.resources

    def end(self, allocation, attempt, outcome):
        self.world.outcomes.setdefault(name_of(attempt), set()).add(outcome)
        self.journal.append(result := Result(attempt.key, outcome, started=attempt.started, duration_s=0.02))
        self.runner.end(allocation, result)
        self.ranks.by_attempt.pop(attempt, None)

    def is_moving(self, attempt):
        return self.running[attempt] != "stopped" and not self.runner.must_pause(attempt, self.world.now)

    def is_quiet(self):
        return not (self.runner.by_number or self.runner.results)


def name_of(attempt):
    return attempt.launch.job, attempt.assignment.index, attempt.assignment.attempt
