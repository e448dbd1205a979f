#!/usr/bin/env python3
"""Behaves as AntDen's own algorithm is known to.

It takes a machine only if its role is the one word `slave`, ignores workable, envhard and envsoft, and tries
only the first job of the group. It knows only cores.
"""

import json
import signal
import sys

signal.signal(signal.SIGPIPE, signal.SIG_DFL)
machines, cores, waiting, running = {}, {}, {}, {}


def free(ip):
    return cores[ip] - sum(amount for where, amount in running.values() if where == ip)


def place(job):
    placed = []
    for want in (part["scheduler"] for part in job["conf"] for _ in range(part["scheduler"]["count"])):
        need, taskid = (
            sum(amount for _, _, amount in want["resources"]),
            f"T.{job['jobid'][2:]}.{len(placed) + 1:03}",
        )
        able = [ip for ip, it in machines.items() if it["role"] == "slave" and "health=1" in it["mon"]]
        able = [ip for ip in sorted(able) if want.get("ip", ip) == ip and free(ip) >= need]
        if not able:
            for task in placed:
                del running[task["taskid"]]
            return []
        running[taskid] = able[0], need
        placed.append(
            {"jobid": job["jobid"], "taskid": taskid, "hostip": able[0], "resources": [["CPU", "0", need]]}
        )
    del waiting[job["jobid"]]
    return placed


for line in sys.stdin:
    name, data = (json.loads(line)[key] for key in ("name", "data"))
    if name == "time":
        print(line, end="", flush=True)
    elif name == "setMachine":
        machines[data[0]] = data[1]
    elif name == "setMachineAttr":
        machines[data[0]][data[1]] = data[2]
    elif name == "setResource":
        cores[data[0]] = sum(amount for kind, _, amount in data[1] if kind == "CPU")
    elif name == "submitJob":
        waiting[data[0]["jobid"]] = data[0]
    elif name == "stop":
        waiting.pop(data[0], None)
    elif name == "stoped":
        running.pop(data[0]["taskid"], None)
    elif name == "apply" and waiting:
        print(json.dumps(place(next(iter(waiting.values())))))
