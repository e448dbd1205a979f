"""The agent's end of the channel to the runner, which it starts when there is none."""

import logging
import os
import signal
import socket
import subprocess
import sys

import msgspec

from gridden_agent import channel
from gridden_agent.channel import Channel, Greeting, Settings
from gridden_agent.config import Config
from gridden_agent.runner import journal
from gridden_core import files, wire
from gridden_core.orders import SILENCE_S, Control, RunnerOrder, RunnerReport

log = logging.getLogger("agent")


class _Reports(msgspec.Struct, array_like=True):
    """A class, because msgspec caches how to convert one."""

    reports: list[RunnerReport | Greeting]


class RunnerLink:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.channel: Channel | None = None
        self.greeting: Greeting | None = None
        self._heard = 0.0
        self._child: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0

    @property
    def outdated(self) -> bool:
        """It speaks another protocol. It starts nothing more, and ends with its last task."""
        return self.greeting is not None and self.greeting.protocol != wire.PROTOCOL

    @property
    def token(self) -> str:
        return journal.token(self._config.state / "journal")

    def connect(self, now: float) -> None:
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        with channel.socket_path(self._config.state) as path:
            failed = sock.connect_ex(path)
        if not failed:
            self.channel, self._heard = Channel(sock), now
            return
        sock.close()
        starting = self._child is not None and self._child.poll() is None
        if self._config.own_runner and not starting and now >= self._start_at:
            self._start_at = now + 1
            self._start()

    def ping(self, settings: Settings) -> None:
        if self.channel:
            self.channel.send([settings])

    def send(self, orders: list[RunnerOrder]) -> None:
        if self.channel:
            self.channel.send([it for it in orders if isinstance(it, Control)] if self.outdated else orders)

    def receive(self, now: float) -> list[RunnerReport]:
        """Afterwards `channel` is None if the runner has gone."""
        assert self.channel
        if self.channel.unsent:
            self.channel.flush()
        messages = self.channel.receive()
        if messages is None:
            self.channel.socket.close()
            self.channel = self.greeting = None
            return []
        reports = []
        try:
            for report in msgspec.convert([messages], _Reports).reports:
                self._heard = now
                if not isinstance(report, Greeting):
                    reports.append(report)
                elif report != self.greeting:
                    was_outdated, self.greeting = self.outdated, report
                    if self.outdated and not was_outdated:
                        log.warning(
                            "the runner speaks protocol %d and this agent %d; no task starts until its own have ended",
                            *(report.protocol, wire.PROTOCOL),
                        )
        except msgspec.ValidationError as error:
            log.error("cannot read the runner's message: %s", error)
        return reports

    def stop_tasks(self) -> None:
        if pid := files.lock_holder(self._config.state / "runner.lock"):
            os.kill(pid, signal.SIGTERM)

    def trouble(self, now: float) -> str:
        return "its runner does not answer" if now - self._heard > SILENCE_S else ""

    def _start(self) -> None:
        state = self._config.state
        if files.lock_holder(state / "runner.lock"):
            return
        # Its own log and session, so that it holds nothing of the terminal or pipe that the agent has.
        with open(
            os.open(state / "runner.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb"
        ) as output:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "gridden_agent.runner", state],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                start_new_session=True,
            )
