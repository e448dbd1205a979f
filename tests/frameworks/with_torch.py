"""PyTorch on two agents, with a script that knows nothing of gridden. `make torch` runs it."""

import sys
from pathlib import Path

import pytest

TRAIN = """
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print(f"{dist.get_rank()}:{dist.get_world_size()}:{total.item()}\\n", end="")
dist.destroy_process_group()
"""
TORCHRUN = Path(sys.executable).with_name("torchrun")


@pytest.mark.parametrize(
    "words",
    [
        ["--count", 4, "--", sys.executable],
        ["--count", 2, "--per-machine", 1, "--", TORCHRUN, "--nproc-per-node", 2],
    ],
    ids=["ranks", "torchrun"],
)
def test_four_ranks_reduce(lab, words):
    (lab.home / "train.py").write_text(TRAIN)
    assert sorted(lab.run("run", *words, "train.py").stdout.split()) == [f"{rank}:4:10" for rank in range(4)]
