"""gridden and its peers behind one interface. Each runs as its own processes, on loopback."""

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from gridden import job_spec, local_cluster

SMALL_ENV = {"PATH": "/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


class Gridden:
    """Default settings: durable, encrypted, output kept."""

    def __init__(self, stack, slots):
        self.client = stack.enter_context(local_cluster(cpus=slots))
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        masters = [child for child in psutil.Process().children() if "master" in _words(child)]
        self.server = masters[-1]

    def become(self, user):
        self.client.add_key(user, "user", self.folder / "key")
        self.client = type(self.client)(self.folder / "key")

    def array(self, command, count, keep_output=True):
        return timed(lambda: self._succeed([self.client.submit(command, array=f"1-{count}", cwd="/")]))

    def separate(self, commands):
        return timed(lambda: self._succeed([self.client.submit(command) for command in commands]))

    def separate_in_one_call(self, commands):
        return timed(lambda: self._succeed(self.client.submit_many(commands)))

    def accept(self, count):
        return timed(
            lambda: self.client.submit_many([job_spec(["/bin/true"], array=f"1-{count}", cpus=1000)])
        )

    def _succeed(self, jobs):
        assert all(info.state == "success" for info in self.client.wait(jobs))


def _words(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []


_HQ_SERVER = """
import sys
from hyperqueue.cluster import LocalCluster
cluster = LocalCluster(sys.argv[1])
print(flush=True)
sys.stdin.read()
"""

# The wheel has no worker program, so a second cluster lends its worker to the first one's server.
_HQ_WORKER = """
import os, sys
from hyperqueue.cluster import LocalCluster, WorkerConfig
server, own, cores = sys.argv[1:]
cluster = LocalCluster(own)
os.unlink(f"{own}/hq-current")
os.symlink(os.path.realpath(f"{server}/hq-current"), f"{own}/hq-current")
cluster.start_worker(WorkerConfig(cores=int(cores)))
print(flush=True)
sys.stdin.read()
"""


class _Unfinished(Exception):
    pass


class HyperQueue:
    """The wheel, with no journal. The time to build a job is left out, and its wait is polled quickly."""

    def __init__(self, stack, slots):
        import hyperqueue

        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes = []
        for script, *arguments in ([_HQ_SERVER], [_HQ_WORKER, self.folder / "worker", str(slots)]):
            command = [sys.executable, "-c", script, self.folder / "server", *arguments]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            processes.append(process := stack.enter_context(subprocess.Popen(command, **pipes)))
            stack.callback(process.kill)
            process.stdout.readline()
        self.server = psutil.Process(processes[0].pid)
        self.hq, self.client = hyperqueue, hyperqueue.Client(self.folder / "server")

    def array(self, command, count, keep_output=False):
        job = self._build(command, count, keep_output)
        return timed(
            lambda: self._wait([self.client.connection.submit_job(job)], 0.01 if count > 1 else 0.0002)
        )

    def separate(self, commands):
        jobs = [self._build(command, 1) for command in commands]
        return timed(lambda: self._wait([self.client.connection.submit_job(job) for job in jobs][-16:], 0.01))

    separate_in_one_call = separate  # it has no such call

    def accept(self, count):
        from hyperqueue.ffi.protocol import ResourceRequest

        job = self._build(["/bin/true"], count, resources=ResourceRequest(cpus=1000))
        return timed(lambda: self.client.connection.submit_job(job))

    def _build(self, command, count, keep_output=False, **more):
        job = self.hq.Job(default_workdir=self.folder)
        streams = {} if keep_output else {"stdout": None, "stderr": None}
        for _ in range(count):
            job.program(command, **streams, **more)
        return job._build(self.client)

    def _wait(self, ids, pause_s):
        def look(jobs):
            if not all(job["completed"] for job in jobs.values()):
                raise _Unfinished

        while True:
            try:
                failed = self.client.connection.wait_for_jobs(ids, look)
            except Exception as error:
                if "_Unfinished" not in repr(error):
                    raise
                time.sleep(pause_s)
            else:
                assert not failed
                return


class Dask:
    def __init__(self, stack, slots):
        from distributed import Client, LocalCluster

        workers = min(slots, os.cpu_count())
        options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
        cluster = stack.enter_context(
            LocalCluster(n_workers=workers, threads_per_worker=slots // workers, **options)
        )
        self.client = stack.enter_context(Client(cluster))

    def array(self, command, count):
        return timed(
            lambda: self.client.gather(self.client.map(subprocess.check_call, [command] * count, pure=False))
        )


_FLOOR = """
import os, sys
for _ in range(int(sys.argv[1])):
    os.waitpid(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
"""


class Floor:
    """No scheduler: a Python process for each slot, looping on posix_spawn."""

    def __init__(self, stack, slots):
        self.slots = slots

    def array(self, command, count):
        loop = [sys.executable, "-S", "-c", _FLOOR, str(max(count // self.slots, 1)), *command]
        return timed(
            lambda: [process.wait() for process in [subprocess.Popen(loop) for _ in range(self.slots)]]
        )


@contextlib.contextmanager
def started(kind, slots):
    """Warmed by a few tasks."""
    with contextlib.ExitStack() as stack:
        peer = kind(stack, slots)
        peer.array(["/bin/true"], 20)
        yield peer
