"""What users and admins ask of the simulated cluster. Each method sends real requests."""

from functools import partial

from msgspec.structs import replace

from gridden_core import grid, requests
from gridden_core.consoles import Claim, Give, Reply, Share, StartStep, Take, Target
from gridden_core.jobs import Ingress, JobSpec, Part, job_number
from gridden_core.records import EntryPage, Place, Receipt
from tests.simulation.host import CORES, EXCLUSIVE_GRACE_S

CORE, PORT, GPU = ("CPU", ".", 1024), ("PORT", ".", 1), ("GPU", ".", 1)


class Users:
    def __init__(self, world):
        self.world, self.random = world, world.random
        self.jobs = []  # the numbers that were acknowledged
        self.deleted = set()  # or tried to
        self.specs, self.to_chain = {}, []
        self.holders = {}  # by number, the job that has taken it up

    def act(self):
        while self.to_chain:
            specs = [self.to_chain.pop()]
            self.world.ask(
                requests.Submit(specs, self._token()), list[Receipt], partial(self._acknowledged, specs)
            )
        actions = [self.stop, self.retry, self.retry, self.update, self.drain, self.resume, self.remove]
        actions += [
            self.stop_tasks,
            self.retry_tasks,
            self.hold,
            self.signal,
            self.requeue,
            self.requeue,
            self.list_jobs,
            self.list_entries,
        ]
        self.random.choice(
            [
                *actions,
                self.explain,
                self.release,
                self.delete,
                self.enter,
                self.follow,
                *[self.advance_a_grid] * 4,
            ]
        )()

    def submit(self, kinds=None):
        kind = self.random.choice(
            kinds or [self.one_task, self.like_jobs, self.gang, self.array, self.array, self.service]
        )
        specs = kind()
        spec, choice = specs[-1], self.random.choice
        if self.jobs and self.random.random() < 0.3:
            condition = choice(["after", "after", "after_any", "after_failure"])
            setattr(spec, condition, self.random.sample(self.jobs, min(len(self.jobs), 2)))
        spec.hold, spec.begin_in_s = self.random.random() < 0.05, choice([None] * 9 + [8])
        spec.requeues = choice([0, 0, 2])
        if self.random.random() < 0.2:
            spec.notify, spec.notify_on = b"notify", choice([[], ["start", "end"], ["failure"]])
        self.world.ask(
            requests.Submit(specs, self._token()), list[Receipt], partial(self._acknowledged, specs)
        )

    def one_task(self):
        part, choice = Part([self.random.choice([b"true", b"long"])], [CORE]), self.random.choice
        part.envsoft = choice([{}, {}, {}, {"app": "1"}, {"app": "2"}])
        part.envhard = choice([{}, {}, {}, {"rack": "m0"}])
        part.resources += choice([[], [], [], [GPU], [GPU, GPU]])
        if part.resources == [CORE, GPU] and choice([True, False]):
            part.argv, part.gpu_model = [*part.argv, b"big"], "big"
        names = [host.name for host in self.world.hosts]
        if not (part.envhard or part.envsoft):
            part.exclusive = self.random.random() < 0.1
            part.among, part.not_on = choice([([], [])] * 6 + [(names[-2:], []), ([], names[1:])])
        grace_s = EXCLUSIVE_GRACE_S if part.exclusive else 10
        return [JobSpec([part], grace_s=grace_s, retries=choice([0, 0, 1, 2]), **self._environment())]

    def long_task_with_a_retry(self):
        return [JobSpec([Part([b"long"], [CORE])], retries=1)]

    def like_jobs(self):
        parts = [[Part([b"true", b"%d" % at], [CORE])] for at in range(self.random.randint(4, 16))]
        return [JobSpec(its, retries=self.random.randint(0, 1), **self._environment()) for its in parts]

    def gang(self):
        (spec,) = self.one_task()
        spec.parts[0].envhard, spec.parts[0].exclusive = {}, False
        if self.random.random() < 0.4:
            each = self.random.randint(1, CORES)
            count = each * self.random.randint(1, len(self.world.hosts))
            exclusive = self.random.random() < 0.5
            spec.grace_s = EXCLUSIVE_GRACE_S if exclusive else 10
            spec.led = self.random.random() < 0.5
            return [
                replace(spec, parts=[Part([b"true"], [CORE], count, per_machine=each, exclusive=exclusive)])
            ]
        spec.parts.append(Part([b"true"], [CORE], self.random.randint(1, CORES * len(self.world.hosts) - 1)))
        return [spec]

    def array(self):
        (spec,), size = self.one_task(), self.random.randint(2, 30)
        spec.parts[0].argv[0] = b"true" if size > 5 else spec.parts[0].argv[0]
        if self.random.random() < 0.3:
            spec.items = b"\n".join(b"line %d" % index for index in range(1, size + 1))
        else:
            spec.array = [(0, 1, 1), (3, 3 + 2 * size, 2)]
            spec.numbered = self.random.random() < 0.5
        spec.max_running = self.random.choice([None, None, 1, 3])
        spec.max_failures = self.random.choice([None, None, None, 2])
        return [spec]

    def service(self):
        (spec,) = self.one_task()
        spec.service, part = True, spec.parts[0]
        part.count, part.resources, part.ingress = (
            self.random.randint(1, 2),
            [*part.resources, PORT],
            Ingress("a.example"),
        )
        return [spec]

    def stop(self):
        self.world.ask(requests.Stop([self._a_job()], now=self.random.random() < 0.3))

    def stop_tasks(self):
        self.world.ask(requests.StopTasks(self._a_job(), self._some_tasks(), self.random.random() < 0.3))

    def retry_tasks(self):
        number = self._a_job()
        self.world.may_overlap.add(number)
        self.world.ask(requests.Retry(number, self._token(), self._some_tasks()))

    def hold(self):
        self.world.ask(requests.HoldJobs([self._a_job()]))

    def signal(self):
        self.world.ask(requests.SignalTasks(self._a_job(), None, 10, self._token()))

    def requeue(self):
        self.world.ask(
            requests.Requeue(self._a_job(), self.random.choice([None, self._some_tasks()]), self._token())
        )

    def list_jobs(self):
        self.world.ask(requests.ListJobs(name="t*", machine=self._a_host().name))

    def list_entries(self):
        def check(page):
            for it in page.entries:
                assert it.state in ("waiting", "running") or since is not None, "the queue has what has ended"

        since = self.random.choice([None, 0])
        self.world.ask(requests.ListEntries(ended_since=since), EntryPage, check)

    def delete(self):
        self.deleted.add(number := self._a_job())
        self.world.ask(requests.Delete(number))

    def enter(self):
        def check(target, reply):
            assert reply.state != "absent" and reply.out in (b"", repr(target).encode()), (
                "a reply went astray"
            )

        def call_each(job, places):
            for it in (places or [])[:2]:
                target = Target(job, it.task, it.attempt, "step")
                call = self.random.choice(
                    [StartStep([b"true"]), Take(0, 0), Give(0, b"input"), Claim([Share()], [1])]
                )
                self.world.ask(requests.Relay(target, it.machine, call), Reply, partial(check, target))

        job = self._a_job()
        self.world.ask(requests.ListRunning(job, [], 5), list[Place] | None, partial(call_each, job))

    def follow(self):
        job, piece = self._a_job(), requests.Piece((1, 1, "out"), 0, 100)
        self.world.ask(requests.ListTasks(job, 1, 1, unless=("waiting", 0)))
        self.world.ask(requests.ReadOutput(job, self._a_host().name, [piece], follow=True))

    def act_as_a_task(self, key, job):
        def must_be_refused(_):
            raise AssertionError("a task has done what it must not")

        self.world.ask(requests.SignalTasks(job, None, 10, self._token()), key=key)
        for request in (
            requests.Requeue(job + 1, None, self._token()),
            requests.Stop([job]),
            requests.ListEntries(),
        ):
            self.world.ask(request, then=must_be_refused, key=key)

    def retry(self):
        number = self._a_job()
        self.world.may_overlap.add(number)
        self.world.ask(requests.Retry(number, self._token()))

    def update(self):
        name = self.random.choice(["nice", "time_limit_s", "max_running", "max_failures"])
        self.world.ask(requests.Update(self._a_job(), **{name: self.random.randint(0, 3)}))

    def explain(self):
        self.world.ask(requests.Explain(self._a_job()))

    def release(self):
        self.world.release([self._a_job()])

    def drain(self):
        self.world.ask(requests.ChangeMachine(self._a_host().name, "drain"))

    def resume(self):
        self.world.ask(requests.ChangeMachine(self._a_host().name, "resume"))

    def remove(self):
        name = self._a_host().name
        self.world.may_overlap.add(name)
        self.world.ask(requests.ChangeMachine(name, "remove", force=self.random.random() < 0.5))

    def advance_a_grid(self):
        choice, ask = self.random.choice, self.world.ask
        nodes = [(), ("m0",), tuple(host.name for host in self.world.hosts[-2:])]
        rows = [grid.Row(f"id{line}", choice(nodes), (), line) for line in range(self.random.randint(1, 9))]
        ask(grid.GridBegin("nightly", None, "origin", resume=True))
        ask(grid.GridRegister("nightly", rows))
        step, rules = (
            choice(["one", "two"]),
            grid.Rules(all=choice([True, False]), same_node=choice([True, False])),
        )
        steps = [grid.GridExec("nightly", step, *self.one_task(), rules)] * 3
        post = JobSpec([Part([b"post"], [CORE])])
        ask(
            choice(
                [
                    *steps,
                    grid.GridSeen("nightly", step),
                    grid.GridEnd("nightly", post),
                    grid.GridRemove("nightly"),
                ]
            )
        )

    def _acknowledged(self, specs, receipts):
        numbers = [job_number(receipt.id) for receipt in receipts]
        self.specs |= zip(numbers, specs, strict=True)
        if specs[0].is_array and self.random.random() < 0.3:
            chained = replace(specs[0], after_each=numbers, after_failure=[])
            self.to_chain.append(chained)
        assert not set(numbers) & self.world.forgotten, "a job's id was used again"
        for number, spec in zip(numbers, specs, strict=True):
            for taken in range(number, number + (spec.array[-1][1] + 1 if spec.numbered else 1)):
                assert self.holders.setdefault(taken, number) == number, "two jobs have one number"
        self.jobs += [number for number in numbers if number not in self.jobs]

    def _environment(self):
        """The job's own variables say what it should inherit."""
        env = self.random.choice([b"", b"A=1", b"A=2"])
        return {"env": env, "variables": b"ENV=" + env}

    def _a_job(self):
        recent = [*self.jobs[-5:], *self.world.master.live_jobs()]
        return self.random.choice(recent or [1])

    def _some_tasks(self):
        first = self.random.randint(0, 5)
        return [(first, first + self.random.choice([0, 4, 30]), self.random.randint(1, 2))]

    def _a_host(self):
        return self.random.choice(self.world.hosts)

    def _token(self):
        return self.random.randbytes(8).hex()
