"""A simulated machine: the real models of the agent and the runner, with pretend processes."""

import msgspec

from gridden_agent.runner import journal
from gridden_agent.runner.slots import Slots
from gridden_agent.session import Broken, Session
from gridden_core import wire
from gridden_core.orders import Beat, Description, Order, Result, RunnerOrder, Switch, Switched

CORES = 2


class Host:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.boot, self.journal = "boot", []
        self.cut_off = False
        self.envsoft = {"app": "1"}
        self.start_runner()

    def start_runner(self):
        past = journal.recover(self.journal, self.boot, f"token {self.world.random.random()}", self.world.now)
        self.slots = Slots(past.token, past.results)
        self.journal = [journal.Header(journal.FORMAT, self.boot, past.token), *past.results]
        self.running, self.to_runner = {}, []
        self.start_agent()

    def start_agent(self):
        del self.to_runner[self.world.random.randint(0, len(self.to_runner)) :]
        self.to_agent = []
        self.reconnect()

    def reconnect(self):
        self.route, self.session = self.world.random.randbytes(8), Session(self.world.now)
        self.send(self.session.knock(self.name))

    def reboot(self):
        self.boot += "'"
        del self.journal[self.world.random.randint(0, len(self.journal)) :]  # it was never synced
        self.start_runner()

    def send(self, outgoing):
        self.world.network.append((self, self.route, "up", wire.wrap(*outgoing)))

    def receive(self, data):
        envelope = wire.unwrap(data)
        try:
            if envelope.error:
                raise Broken
            orders = msgspec.msgpack.decode(envelope.body, type=list[Order])
            for order in self.session.from_master(self.world.now, envelope.session, envelope.serial, orders):
                if isinstance(order, Switch):
                    self.switch(order)
                elif isinstance(order, RunnerOrder):
                    self.to_runner.append(order)
        except Broken:
            self.reconnect()

    def switch(self, order):
        fails = self.world.random.random() < 0.15
        self.envsoft = {order.key: "" if fails else order.value}
        switched = Switched(order.key, order.value, "it failed" if fails else "")
        self.send(self.session.to_master([self.description(), switched]))

    def description(self):
        resources = [("CPU", "0", CORES * 1024), *(("PORT", str(port), 1) for port in range(CORES))]
        roles = ["slave", "master", "ingress"] if self.name == "m0" else ["slave"]
        return Description(
            self.name, "default", roles, resources, {"rack": self.name}, self.envsoft, True, ["app"]
        )

    def beat(self):
        try:
            self.session.tick(self.world.now)
        except Broken:
            self.reconnect()
        if self.session.open:
            self.send(self.session.to_master([Beat()]))

    def relay(self):
        was_open = self.session.open
        reports, self.to_agent = self.session.from_runner(self.to_agent), []
        if reports and not was_open:
            reports = [self.description(), Beat(), *reports]
        if reports:
            self.send(self.session.to_master(reports))

    def run(self):
        chance = self.world.random.random
        while self.to_runner and chance() < 0.9:
            if key := self.slots.obey(self.to_runner.pop(0)):
                self.running[key] = "stopped"
        for key, outcome in list(self.running.items()):
            slot = self.slots.slots[key[0]]
            if chance() < 0.4:
                del self.running[key]
                self.world.outcomes[slot.launch.job, *key[1:]] = outcome
                self.journal.append(result := Result(key, outcome, started=self.world.now, duration_s=0.02))
                self.slots.end(slot, result)
            elif chance() < 0.1:
                self.slots.found_slow(slot)
        for slot in list(self.slots.ready.values()):
            if chance() < 0.9:
                self.journal.append(journal.Began(slot.queue[0][0]))
                key, _ = self.slots.begin(slot)
                self.world.started(slot.launch.job, *key[1:])
                self.running[key] = "exit:0" if chance() < 0.9 else "exit:1"
                cores = sum(self.slots.slots[key[0]].launch.cpus for key in self.running)
                assert cores <= CORES, f"{self.name} is overbooked"
        self.to_agent += self.slots.take_reports()

    def idle(self):
        return not (self.slots.slots or self.slots.results)
