"""The driver and CUDA themselves, for `make real-gpus`. It needs root, an idle NVIDIA card and a PyTorch with CUDA."""

import subprocess
import sys
from contextlib import closing

import pytest

from gridden_slurm.install import install
from tests.harness import wait_until
from tests.slurm.cluster import SlurmCluster

MULTIPLY = "import torch; ones = torch.ones(1024, 1024, device='cuda'); print(int((ones @ ones)[0, 0]))"
COUNT = "import torch; print(torch.cuda.is_available() and torch.cuda.device_count())"
ALL_REDUCE = """
import os, torch, torch.distributed as dist
rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
dist.init_process_group("nccl", "tcp://127.0.0.1:29517", rank=rank, world_size=size)
dist.all_reduce(total := torch.ones(1, device="cuda"))
print(int(total), "of", os.environ["SLURM_GPUS_ON_NODE"])
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with closing(SlurmCluster(tmp_path_factory.mktemp("real"))) as made:
        made.start_master("--lost-after", "10s").add_agents(1, "--cpus", "4")
        install(made.home / "bin")
        made.env["PATH"] = f"{made.home / 'bin'}:{made.env['PATH']}"
        wait_until(lambda: card(made))
        yield made


def card(cluster):
    return next(iter(cluster.machine("node1").gpus), None)


def printed(job):
    assert job.wait().state == "success", job.logs(stderr=True)
    return job.logs().decode().strip()


def test_the_agent_reports_what_the_driver_does(real):
    query = "nvidia-smi --id=0 --format=csv,noheader,nounits --query-gpu=uuid,name,memory.total"
    uuid, model, mib = subprocess.check_output(query.split(), text=True).strip().split(", ")
    assert (card(real).uuid, card(real).model, card(real).withheld) == (uuid, model, "")
    assert abs(card(real).mem_mb - int(mib)) <= 1
    assert real.machine("node1").device_filter


def test_tasks_compute_on_shares_of_a_card(real):
    job = real.client.submit(
        [sys.executable, "-c", MULTIPLY], array="1-2", gpus=0.5, gpu_model=card(real).model
    )
    assert printed(job).split() == ["1024", "1024"]


def test_a_task_without_a_card_cannot_take_one(real):
    command = ["env", "CUDA_VISIBLE_DEVICES=0", sys.executable, "-c", COUNT]
    assert printed(real.client.submit(command)) == "False"
    assert printed(real.client.submit(command, gpus=1)) == "1"


def test_a_busy_card_shows_in_the_jobs_usage(real):
    busy = (
        "import torch\nones = torch.ones(8192, 8192, device='cuda')\nwhile True: float((ones @ ones)[0, 0])"
    )
    job = real.client.submit([sys.executable, "-c", busy], gpus=1)
    wait_until(lambda: (job.info().usage.gpu_percent or 0) > 30)
    assert (card(real).jobs, card(real).withheld) == ([job.id], "")
    job.stop()
    assert job.wait().state == "stopped"


def test_a_card_is_withheld_while_an_outsider_fills_it(real):
    mib = card(real).mem_mb // 5
    fill = f"import torch; held = torch.empty({mib} << 20, dtype=torch.uint8, device='cuda'); input()"
    with subprocess.Popen([sys.executable, "-c", fill], stdin=subprocess.PIPE) as outsider:
        assert "outside gridden" in wait_until(lambda: card(real).withheld)
        assert "will wait" in real.sh("sbatch --gres=gpu:1 -o after --wrap 'nvidia-smi -L'")
        outsider.communicate(b"\n")
    assert card(real).uuid in printed(real.client.job(real.client.jobs(limit=1)[0].id))


def test_a_step_of_a_slurm_script_runs_nccl(real):
    (real.home / "reduce.py").write_text(ALL_REDUCE)
    gres = real.sh("sinfo -h -o %G").strip().rpartition(":")[0]
    script = f"srun {sys.executable} reduce.py"
    assert real.sh(f"sbatch -QW --gres={gres}:1 -o out -e err --wrap '{script}'; cat out") == "1 of 1\n"
