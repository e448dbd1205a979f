"""Puts together what the agent says about its machine."""

import os
import time

from gridden_agent import hardware, procfs
from gridden_agent.config import Config
from gridden_agent.envsoft import Envsoft
from gridden_agent.gpus import Gpus
from gridden_core import VERSION, files
from gridden_core.orders import Beat, Description


class Machine:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._resources = hardware.resources(config)
        declared = any(kind == "GPU" for kind, _, _ in config.resources)
        self._gpus = None if declared else Gpus(self._is_task, config.share)
        self.envsoft = Envsoft(config)
        self.ip = config.ip or "unknown"
        self.enforcement = "polling"
        self.upgrading = False
        self.ingress_trouble = ""
        self.report()[0].check()

    def report(self, sick: str = "") -> tuple[Description, Beat]:
        config = self._config
        gpus = self._gpus.now() if self._gpus else []
        models = {gpu.model.replace(",", "") for gpu in gpus if gpu.model}
        notes = [self._gpus.note if self._gpus else "", self.ingress_trouble]
        description = Description(
            ip=self.ip,
            group=config.group,
            roles=config.roles,
            resources=self._resources + [("GPU", gpu.id, 1) for gpu in gpus if not gpu.withheld],
            envhard=hardware.envhard()
            | ({"gpu": "+".join(sorted(models))[:200]} if models else {})
            | config.envhard,
            envsoft=self.envsoft.values,
            switchable=config.switchable,
            switches=list(config.switches),
            sick=sick or hardware.disk_trouble(config.state),
            notes=[note for note in notes if note],
            enforcement=self.enforcement,
            version=VERSION,
            upgrading=self.upgrading,
        )
        return description, Beat(
            round(os.getloadavg()[0], 2), hardware.free_mem_mib(), gpus, time.monotonic()
        )

    def _is_task(self, pid: int) -> bool:
        runner = files.lock_holder(self._config.state / "runner.lock")
        while pid != runner and (stat := procfs.stat(pid)):
            pid = stat.parent
        return pid == runner
