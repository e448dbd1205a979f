"""Puts together what the agent says about its machine."""

import os
import time

from msgspec.structs import replace

from gridden_agent import channel, hardware
from gridden_agent.channel import Greeting, Settings
from gridden_agent.config import Config
from gridden_agent.envsoft import Envsoft
from gridden_agent.gpus.inventory import Cards
from gridden_agent.gpus.watcher import Watcher
from gridden_core import VERSION, wire
from gridden_core.cards import Card
from gridden_core.jobs import job_id
from gridden_core.orders import Beat, Description, Drain
from gridden_core.records import Gpu


class Machine:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._resources = hardware.resources(config)
        ports = [int(id_) for kind, id_, _ in self._resources if kind == "PORT" and id_.isdecimal()]
        self._ports = min(ports, default=0), max(ports, default=-1) + 1
        declared = any(kind == "GPU" for kind, _, _ in config.resources)
        self._watcher = None if declared else Watcher(config.state, config.share)
        self._cards, self._resting = Cards([], [], False, ""), False
        self.envsoft = Envsoft(config)
        self.ip = config.ip or "unknown"
        self.ingress_trouble = ""
        self.settings()
        self.report(Greeting(wire.PROTOCOL))[0].check()

    def settings(self) -> Settings:
        """For the runner. The master is told of the cards as they were here, so that the runner knows them first."""
        config = self._config
        if self._watcher:
            self._resting, self._cards = self._watcher.resting, self._watcher.cards
        return Settings(
            wire.PROTOCOL,
            channel.BUILD,
            config.shared_account,
            config.max_output_bytes,
            self._ports,
            self._cards.access,
            self._cards.by_uuid,
            hardware.interface_with(self.ip),
            config.credentials.masters,
        )

    def drain(self, order: Drain) -> None:
        if self._watcher:
            self._watcher.obey(order)

    def report(self, runner: Greeting, sick: str = "") -> tuple[Description, Beat]:
        config = self._config
        gpus = [_unless_trespassed(gpu, runner.trespassers.get(gpu.id)) for gpu in self._cards.gpus]
        models = {gpu.model.replace(",", "") for gpu in gpus if gpu.model}
        taken = {("PORT", str(port)) for port in runner.taken_ports}
        resources = [triple for triple in self._resources if triple[:2] not in taken]
        description = Description(
            ip=self.ip,
            group=config.group,
            roles=config.roles,
            resources=resources + [("GPU", gpu.id, 1) for gpu in gpus if not gpu.withheld],
            envhard=hardware.envhard()
            | ({"gpu": "+".join(sorted(models))[:200]} if models else {})
            | config.envhard,
            envsoft=self.envsoft.values,
            switchable=config.switchable,
            switches=list(config.switches),
            sick=sick or hardware.disk_trouble(config.state),
            notes=[note for note in (self._cards.note, self.ingress_trouble) if note],
            enforcement=runner.enforcement,
            version=VERSION,
            upgrading=runner.protocol != wire.PROTOCOL,
            cards=[Card(gpu.id, gpu.model, gpu.mem_mb, is_slice=gpu.id == gpu.uuid) for gpu in gpus],
            cards_resting=self._resting,
            device_filter=runner.device_filter,
        )
        return description, Beat(
            round(os.getloadavg()[0], 2), hardware.free_mem_mib(), gpus, time.monotonic(), runner.busy_ports
        )


def _unless_trespassed(gpu: Gpu, job: int | None) -> Gpu:
    return (
        replace(gpu, withheld=gpu.withheld or f"{job_id(job)} uses it, and was not given it") if job else gpu
    )
