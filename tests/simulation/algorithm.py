"""An algorithm that knows only what the protocol has told it, so wrong or missing calls show as refusals."""

from gridden_core import resources
from gridden_core.protocol import Placement, task_id
from gridden_core.resources import Pool
from gridden_core.units import parse_pairs


class Algorithm:
    """`careful` keeps every rule. `antden` ignores envhard and workable, and `careless` also overbooks."""

    def __init__(self, random, manner):
        self.random, self.manner = random, manner
        self.machines, self.pools = {}, {}
        self.waiting, self.running = {}, {}

    def hear(self, name, data):
        match name, data:
            case "setMachine", (ip, info):
                self.machines[ip] = dict(info)
            case "setResource", (ip, triples):
                self.pools.setdefault(ip, Pool()).resize(triples)
            case "setMachineAttr", (ip, key, value):
                self.machines[ip][key] = value
            case "delMachine", (ip,):
                del self.machines[ip], self.pools[ip]
            case "submitJob", (job,):
                assert job["jobid"] not in self.waiting, "an offer's id was used twice"
                self.waiting[job["jobid"]] = job
            case "stop", (jobid,):
                self.waiting.pop(jobid, None)
            case "loadTask", (task,):
                self.waiting.pop(task["jobid"], None)
                self._book(task["taskid"], task["hostip"], task["resources"])
            case "stoped", (task,) if task["taskid"] in self.running:
                self._free(task["taskid"])

    def answer(self, calls):
        for call in calls:
            self.hear(call["name"], call["data"])
        return [placement for job in list(self.waiting.values()) for placement in self._place(job)]

    def _place(self, job):
        placements = []
        for want in (part["scheduler"] for part in job["conf"] for _ in range(part["scheduler"]["count"])):
            ips = [ip for ip in self.machines if self._suits(ip, want) and self._pick(ip, want) is not None]
            if not ips:
                for placement in placements:
                    self._free(placement.taskid)
                return []
            ip, taskid = self.random.choice(ips), task_id(job["jobid"], len(placements) + 1)
            placements.append(Placement(job["jobid"], taskid, ip, self._pick(ip, want)))
            self._book(taskid, ip, placements[-1].resources)
        del self.waiting[job["jobid"]]
        return placements

    def _suits(self, ip, want):
        info = self.machines[ip]
        if "health=1" not in info["mon"] or want.get("ip", ip) != ip:
            return False
        has_envhard = parse_pairs(want["envhard"]).items() <= parse_pairs(info["envhard"]).items()
        return self.manner != "careful" or (info["workable"] and has_envhard)

    def _pick(self, ip, want):
        pool = self.pools[ip]
        overbooks = self.manner == "careless"
        return resources.pick(want["resources"], pool.capacity if overbooks else pool.free)

    def _book(self, taskid, ip, triples):
        self.running[taskid] = self.pools[ip], triples
        self.pools[ip].book(triples)

    def _free(self, taskid):
        pool, triples = self.running.pop(taskid)
        pool.release(triples)
