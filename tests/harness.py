"""A cluster of real processes for tests. It owns every one of them, and fails on a death that it did not cause."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from gridden import Client, local
from gridden_agent import procfs
from gridden_core import files

REPO = Path(__file__).parent.parent
GRIDDEN = [sys.executable, "-P", "-m", "gridden"]


def wait_until(condition, timeout_s=45):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.03)
    return value


def needs(*programs, root=False):
    """Skip with the reason; in CI, fail."""
    missing = [program for program in programs if not shutil.which(program)]
    if root and os.getuid():
        missing.append("root")
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


def until_exists(path):
    """Shell text that waits for a file, so that a test decides when a task ends."""
    return f"while [ ! -e {path} ]; do sleep 0.05; done"


def check_out_first_release(folder):
    """From git's history."""
    with tarfile.open(
        fileobj=io.BytesIO(subprocess.check_output(["git", "archive", "a629f86"], cwd=REPO))
    ) as tar:
        tar.extractall(folder, filter="data")
    return folder


def alive(pid):
    stat = procfs.stat(int(pid))
    return stat is not None and not stat.zombie


def read_lines(path):
    return path.read_text().splitlines() if path.exists() else []


class Cluster:
    def __init__(self, home, quiet=False):
        self.home, self.quiet = home, quiet
        self.credentials = home / "master" / "admin.toml"
        self.processes = {}
        self.commands = {}
        self.client = None
        self.env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        self.env |= {"GRIDDEN_CREDENTIALS": str(self.credentials), "GRIDDEN_HOME": str(home / "up")}

    def start_master(self, *options, env=None, prefix=()):
        listen = () if "--listen" in options else ("--listen", "127.0.0.1:0")
        self._launch("master", ["master", *listen, *options], env, prefix)
        self.client = self.client or Client(self.credentials)
        return self

    def add_agent(self, name, *options, env=None, prefix=(), wait=True):
        """With two cores unless told otherwise. `prefix` is a command to run it under."""
        key = self.home / f"{name}.toml"
        if not key.exists():
            self.client.add_key(name, "agent", key)
        self._launch(name, ["agent", "--credentials", key, "--cpus", "2", *options], env, prefix)
        if wait:
            self.wait_connected(name)
        return self

    def add_agents(self, count, *options):
        """node1, which is also the management host, node2, ..."""
        names = [f"node{number + 1}" for number in range(count)]
        for number, name in enumerate(names):
            role = "slave" if number else "slave,master"
            self.add_agent(name, "--ip", f"127.0.0.{number + 1}", "--role", role, *options, wait=False)
        self.wait_connected(*names)
        return self

    def add_user(self, name, role="user"):
        """Returns the path of the new credentials."""
        self.client.add_key(name, role, path := self.home / f"{name}.toml")
        return path

    def wait_connected(self, *names):
        wait_until(lambda: {m.name for m in self.client.machines() if m.state != "unreachable"} >= set(names))

    def machine(self, name):
        return next(machine for machine in self.client.machines() if machine.name == name)

    def kill(self, name, number=signal.SIGKILL):
        process = self.processes.pop(name)
        process.send_signal(number)
        return process.wait(30)

    def restart(self, name):
        """With the options that it had. One that still runs is killed first."""
        if name in self.processes:
            self.kill(name)
        self._launch(name, *self.commands[name])

    def runner_pid(self, name):
        return files.lock_holder(self.home / name / "runner.lock")

    def log(self, name):
        return (self.home / f"{name}.log").read_text(errors="replace")

    def run(self, *arguments, code=0, text=True, env=None, **more):
        """The real command. Checks its exit code, unless `code` is None, and that there is no traceback."""
        done = subprocess.run(
            [*GRIDDEN, *map(_word, arguments)],
            capture_output=True,
            text=text,
            env=self.env | (env or {}),
            **{"cwd": self.home, "timeout": 100} | more,
        )
        assert "Traceback" not in str(done.stderr), done.stderr
        assert code in (None, done.returncode), f"exit code {done.returncode}: {done.stderr}"
        return done

    def start(self, *arguments, **more):
        """The real command, in the background."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.home}
        process = subprocess.Popen([*GRIDDEN, *map(_word, arguments)], env=self.env, **pipes | more)
        self.processes[process.pid] = process
        return process

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def close(self):
        dead = [
            name
            for name, process in self.processes.items()
            if name in self.commands and process.poll() is not None
        ]
        for name in list(self.processes):
            self.kill(name)
        locks = list(self.home.glob("*/runner.lock"))
        local.send(locks, signal.SIGKILL)
        local.down(self.home / "up")
        if self.client:
            self.client.close()
        logs = {path: path.read_text(errors="replace") for path in self.home.glob("*.log")}
        logs |= {path: path.read_text(errors="replace") for path in self.home.glob("*/runner.log")}
        for path, text in () if self.quiet else logs.items():
            print(f"--- {path}\n{text[-3000:]}")
        assert not dead, f"died: {dead}"
        assert not [path for path, text in logs.items() if "Traceback" in text]

    def _launch(self, name, arguments, env, prefix):
        self.commands[name] = arguments, env, prefix
        path = self.home / f"{name}.log"
        with path.open("ab") as log:
            before = log.tell()
            command = [*prefix, *GRIDDEN, *arguments, "--state", self.home / name]
            process = self.processes[name] = subprocess.Popen(
                list(map(_word, command)), stdout=log, stderr=log, env=self.env | (env or {}), cwd=self.home
            )
        if name == "master":
            wait_until(lambda: b"listening on" in path.read_bytes()[before:] or process.poll() is not None)
            assert process.poll() is None, self.log(name)


def _word(value):
    return value if isinstance(value, bytes) else str(value)
