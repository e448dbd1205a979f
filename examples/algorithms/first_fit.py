#!/usr/bin/env python3
"""A whole algorithm: start every job that fits, by nice, on the first machines that have room."""

import json
import signal
import sys
from collections import Counter, defaultdict
from fractions import Fraction  # shares of a card must add up exactly

signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly with the master
machines, has, used = defaultdict(dict), defaultdict(dict), defaultdict(Counter)  # by ip
waiting, running = {}, {}  # jobs by jobid; tasks by (jobid, taskid)


def suits(ip, group, want):
    info = machines[ip]
    need = {"mon": "health=1", "role": "" if want.get("ip") else "slave", "envhard": want.get("envhard")}
    need["envsoft"] = "" if int(info["switchable"]) else want.get("envsoft")
    listed = all(set((need[key] or "").split(",")) <= {"", *info[key].split(",")} for key in need)
    return listed and info["group"] == group and int(info["workable"]) and want.get("ip") in (None, ip)


def pick(ip, request):
    free, picked = {key: amount - used[ip][key] for key, amount in has[ip].items()}, []
    for kind, wanted, amount in request:
        ids = [i for k, i in free if k == kind and str(wanted) in (".", i)]
        if not (ids := [i for i in ids if free[kind, i] >= Fraction(str(amount))]):
            return None
        free[kind, ids[0]] -= Fraction(str(amount))
        picked.append([kind, ids[0], amount])
    return picked


def book(tasks, sign):
    for task in tasks:
        for kind, id_, amount in task["resources"]:
            used[task["hostip"]][kind, str(id_)] += sign * Fraction(str(amount))


def place(job):
    tasks = []
    for part in [each for each in job["conf"] for _ in range(int(each["scheduler"].get("count", 1)))]:
        want, taskid = part["scheduler"], f"T.{job['jobid'][2:]}.{len(tasks) + 1:03}"
        spots = ((ip, pick(ip, want["resources"])) for ip in machines if suits(ip, job["group"], want))
        if not (spot := next((spot for spot in spots if spot[1] is not None), None)):
            book(tasks, -1)  # all of a job's tasks, or none
            return []
        task = {"jobid": job["jobid"], "taskid": taskid, "hostip": spot[0], "resources": spot[1]}
        tasks.append(task | {"group": job["group"], "executer": part["executer"], "ingress": None})
        book(tasks[-1:], +1)
    return tasks


for line in sys.stdin:
    name, data = (json.loads(line)[key] for key in ("name", "data"))
    if name == "time":
        print(line, end="", flush=True)
    elif name == "setMachine":
        machines.update(zip(data[::2], data[1::2], strict=True))
    elif name == "setResource":
        for ip, triples in zip(data[::2], data[1::2], strict=True):
            has[ip] = {(kind, str(id_)): Fraction(str(amount)) for kind, id_, amount in triples}
    elif name in ("setMachineAttr", "setJobAttr"):
        (machines if name == "setMachineAttr" else waiting).get(data[0], {})[data[1]] = data[2]
    elif name in ("delMachine", "stop"):
        (machines if name == "delMachine" else waiting).pop(data[0], None)
    elif name == "submitJob":
        waiting[data[0]["jobid"]] = data[0]
    elif name == "stoped":
        book(filter(None, [running.pop((task["jobid"], task["taskid"]), None) for task in data]), -1)
    elif name == "loadTask":
        book(data, +1)
    elif name == "apply":
        data = [task for job in sorted(waiting.values(), key=lambda j: int(j["nice"])) for task in place(job)]
        print(json.dumps(data), flush=True)
    if name in ("loadTask", "apply"):  # either way, these tasks now run
        for task in data:
            running[task["jobid"], task["taskid"]] = task
            waiting.pop(task["jobid"], None)
