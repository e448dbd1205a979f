"""A cluster for Slurm's commands: the partition main, of two nodes with eight cores and two cards each."""

import os
import subprocess

from gridden_slurm.install import install
from tests.harness import Cluster


class SlurmCluster(Cluster):
    def start_all(self, cpus=8):
        self.start_master()
        for name, colour in (("node1", "red"), ("node2", "blue")):
            options = (
                f"--cpus {cpus} --mem 8000 --resource GPU:2 --group main --envhard site=lab,colour={colour}"
            )
            self.add_agent(name, "--ip", "127.0.0.1", *options.split(), wait=False)
        self.wait_connected("node1", "node2")
        install(self.home / "bin")
        self.env["PATH"] = f"{self.home / 'bin'}:{os.environ['PATH']}"
        self.env["XDG_CONFIG_HOME"] = str(self.home)
        return self

    def sh(self, text, cwd=None, code=0, env=None, timeout=100):
        """Runs text with bash, and returns all that it printed."""
        done = subprocess.run(
            ["bash", "-ec", text],
            cwd=cwd or self.home,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
        )
        assert "Traceback" not in done.stdout or "gridden" not in done.stdout, done.stdout
        assert code in (None, done.returncode), f"exit code {done.returncode}: {done.stdout}"
        return done.stdout
