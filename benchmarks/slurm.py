"""Slurm's commands, ours beside the real ones. With root and a Slurm as tests/slurm/real.py needs it, both run."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.peers import timed
from gridden import job_spec
from tests.slurm.cluster import SlurmCluster
from tests.slurm.real import FAST_CPUS

BARE_START = [sys.executable, "-c", "import zmq, msgspec"]
RUNS = 3
MEASURES = {
    "sbatch --wait of one job": "sbatch -W --wrap true",
    "sbatch --wait of an array of 1,000": "sbatch -W -a 1-1000 --wrap true",
    "that array, until squeue is empty": "sbatch -a 1-1000 --wrap true; {drained}",
    "200 calls of sbatch": "for n in $(seq 200); do sbatch --wrap true; done",
    "those, until squeue is empty": "for n in $(seq 200); do sbatch --wrap true; done; {drained}",
    "100 steps, one after the other": "salloc bash -ec 'for n in $(seq 100); do srun true; done'",
}
DRAINED = 'while [ "$(squeue -h)" ]; do sleep 0.5; done'


def slurm():
    if os.getuid() or not shutil.which("slurmctld", path="/usr/sbin"):
        print("beside Slurm: skipped, as it needs root and Slurm")
    else:
        subprocess.run(
            [sys.executable, "-m", "tests.slurm.real", "--fast", sys.executable, "-m", __name__], check=True
        )


def slurm_starts():
    """Each command takes turns with the bare start."""
    with tempfile.TemporaryDirectory() as home, closing(SlurmCluster(Path(home), quiet=True)) as site:
        job = site.start_all().sh("sbatch --parsable --wrap 'sleep 3600'").strip()
        for words in (["squeue"], ["srun", f"--jobid={job}", "true"], ["sbatch", "-H", "--wrap", "true"]):
            pairs = [[1000 * _run(it, site.env, home) for it in (words, BARE_START)] for _ in range(60)]
            ours, bare = map(statistics.median, zip(*pairs, strict=True))
            print(
                f"{words[0]}: {ours:.0f} ms; importing zmq and msgspec: {bare:.0f} ms; {ours / bare:.2f} times"
            )
        labels = {"account": "lab", "partition": "gpu"}
        site.client.submit_many(
            job_spec(["true"], name=f"sweep-{at}", group="main", labels=labels, after=job)
            for at in range(50_000)
        )
        seconds = statistics.median(_run(["squeue"], site.env, home) for _ in range(5))
        print(f"squeue with {len(site.sh('squeue -h').splitlines()):,} jobs: {seconds:.2f} s")


def _run(command, env, folder):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return timed(lambda: subprocess.run(command, env=env, cwd=folder, check=True, **quiet))


def _beside_slurm():
    """The two take turns. Medians."""
    with tempfile.TemporaryDirectory() as home, closing(SlurmCluster(Path(home), quiet=True)) as site:
        sides = site.start_all(FAST_CPUS).env, os.environ
        for title, text in MEASURES.items():
            seconds = [[], []]
            for _ in range(RUNS):
                for env, its in zip(sides, seconds, strict=True):
                    with tempfile.TemporaryDirectory() as folder:
                        its.append(_run(["bash", "-ec", text.format(drained=DRAINED)], env, folder))
                        _run(["bash", "-ec", DRAINED], env, folder)
                        time.sleep(0.5)
            ours, theirs = map(statistics.median, seconds)
            print(
                f"{title}: gridden {ours:.2f} s, Slurm {theirs:.2f} s; {ours / theirs:.3f} of its time",
                flush=True,
            )


if __name__ == "__main__":
    _beside_slurm()
