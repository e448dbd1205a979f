"""Programs that speak to Slurm, unchanged, over two agents. `make clients` runs the first two, `make all-clients` all.

They have an environment of their own, build/clients, in which gridden is not installed.
"""

import re
import shutil
from pathlib import Path

import pytest

from tests.harness import REPO, wait_until

PROGRAMS = Path(__file__).parent / "clients"


@pytest.fixture
def run(site, tmp_path):
    """Runs shell text beside a copy of the programs."""
    shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True)
    env = {"PATH": f"{site.home}/bin:{REPO}/build/clients/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
    return lambda text, code=0: site.sh(text, tmp_path, code, env)


def newest(site, count=1):
    return site.client.jobs(limit=count)


def test_submitit_runs_an_array(run, site):
    assert run("python with_submitit.py array").split() == ["1", "4", "9", "failed"]
    assert newest(site)[0].counts["success"] == 3


def test_submitit_runs_on_two_nodes(run):
    assert (
        run("python with_submitit.py nodes").splitlines() == ["0 0 0 4", "1 0 1 4", "2 1 0 4", "3 1 1 4"] * 3
    )


@pytest.mark.parametrize("nodes", [1, 2])
def test_submitit_saves_a_checkpoint_and_is_requeued(run, site, nodes):
    assert run(f"python with_submitit.py checkpoint {nodes}") == "resumed, after 1 restart\n"
    assert site.client.job(newest(site)[0].id).tasks()[0].attempt == 2


SNAKEMAKE = "snakemake --executor slurm --jobs 4 --slurm-init-seconds-before-status-checks 1 --latency-wait 1"


def test_snakemake_runs_a_workflow(run, tmp_path):
    run(f"SBATCH_ACCOUNT=lab {SNAKEMAKE} sum.txt")
    assert (tmp_path / "sum.txt").read_text() == "a on 2 cores, in step 0\nb on 2 cores, in step 0\n"


def test_snakemake_reports_a_failing_rule(run):
    assert "SLURM status is: 'FAILED'" in run(f"{SNAKEMAKE} failure.txt", code=1)


def test_snakemake_notices_a_cancelled_job(run):
    cancel = "until [ -s started ]; do sleep 0.1; done; scancel $(cat started)"
    assert "SLURM status is: 'CANCELLED'" in run(f"({cancel}) & {SNAKEMAKE} endless.txt", code=1)


def test_hydra_runs_a_sweep(run, tmp_path):
    run("python with_hydra.py --multirun hydra/launcher=submitit_slurm +rate=1,2,3")
    results = sorted(path.read_text() for path in tmp_path.glob("multirun/*/*/*/result"))
    assert results == ["rate 1 in task 0", "rate 2 in task 1", "rate 3 in task 2"]


def test_dask_starts_and_cancels_workers(run, site):
    assert "4950 from 2 jobs" in run("python with_dask.py")
    wait_until(lambda: [job.state for job in newest(site, 2)] == ["stopped"] * 2)


def test_parsl_runs_workers_on_both_nodes(run, site):
    assert "ran on node1 node2" in run("python with_parsl.py")
    wait_until(lambda: newest(site)[0].ended)


def test_psij_follows_jobs_to_each_kind_of_end(run, tmp_path):
    assert run("python with_psij.py").splitlines()[-3:] == ["COMPLETED 0", "FAILED 3", "CANCELED None"]
    assert sorted((tmp_path / "out").read_text().split()) == ["node1", "node2"]


@pytest.mark.parametrize("launcher", ["mpiexec", "srun"])
def test_mpich_makes_one_world(run, launcher):
    printed = run(
        f"sbatch -QW -N2 --ntasks-per-node=2 -o out --wrap '{launcher} python with_mpi.py'; cat out"
    )
    assert printed == "6 from 4 ranks\n"


def test_lightning_and_jax_read_their_ranks(run, site):
    script = "python ranks.py; srun python ranks.py | sort"
    printed = run(f"sbatch -QW -N2 --ntasks-per-node=2 -o out --wrap '{script}'; cat out").splitlines()
    first = site.client.job(newest(site)[0].id).tasks()[0].machine
    assert printed[0].endswith("jax: absent")
    assert [re.sub(r":\d+", "", line) for line in printed[1:]] == [
        f"lightning: {rank} of 4, local {rank % 2}, node {rank // 2}, at {first}; "
        f"jax: {rank} of 4, local {rank % 2}, at {first}"
        for rank in range(4)
    ]
    assert (
        run("sbatch -QW -o out -e warnings --wrap 'python ranks.py'; cat out")
        == "lightning: absent; jax: absent\n"
    )
