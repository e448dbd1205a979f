"""Hosts whose cards differ."""

import pytest

from gridden_core import cards
from tests.gpus.stand_in import A100, card, mig_slice

T4 = {"mib": 15360, "model": "Tesla T4"}


@pytest.mark.parametrize("algorithm", ["lachesis", "clotho"])
def test_a_job_chooses_by_card_and_never_gets_a_mix(host, algorithm):
    host.cluster.client.use_algorithm(algorithm)
    cut = [card("GPU-cut", 4, mig=True), mig_slice("MIG-a", "GPU-cut"), mig_slice("MIG-b", "GPU-cut")]
    host.start(card("GPU-t1", 0, **T4), card("GPU-a1", 1), card("GPU-t2", 2, **T4), card("GPU-a2", 3), *cut)

    assert host.given(2, gpu_model="a100") == host.given(2, gpu_mem="40G") == ["GPU-a1", "GPU-a2"]
    assert host.given(2, gpu_model="T4", gpu_mem="16G") == ["GPU-t1", "GPU-t2"]
    assert host.given(1, gpus=2, gpu_model="2g.20gb") == ["MIG-a,MIG-b"]
    assert host.given(2, gpus=2) == ["GPU-a1,GPU-a2", "GPU-t1,GPU-t2"]
    assert "MIG" not in host.given(1, gpus=4)[0]
    sweep = host.cluster.run(
        "run", "--array", "1-30", "--gpu-model", "t4", "printenv", "CUDA_VISIBLE_DEVICES"
    )
    assert set(sweep.stdout.split()) <= {"GPU-t1", "GPU-t2"}
    assert "are like each other" in host.cluster.client.submit(["true"], gpus=5).warning
    assert "there is for 2" in host.cluster.client.submit(["true"], gpus=2, count=3).warning
    assert "there are NVIDIA A100" in host.cluster.client.submit(["true"], gpu_model="h100").warning


def test_a_job_waits_for_its_model_and_holds_up_no_other(host):
    host.start(card("GPU-t", 0, **T4), card("GPU-a", 1))
    client = host.cluster.client
    holder, waiter = (
        client.submit(it, gpu_model="a100") for it in (["sleep", "600"], ["printenv", "GRIDDEN_GPUS"])
    )

    assert host.given(1) == ["GPU-t"]
    assert waiter.why().cause == "resources"
    holder.stop()
    assert (waiter.wait(30).state, waiter.logs()) == ("success", b"GPU-a\n")


@pytest.mark.parametrize(
    ("name", "matching", "others"),
    [
        (A100, ["a100", "A100 80GB", "a100-sxm4", A100], ["a10", "100", "a100 40gb"]),
        ("NVIDIA GeForce RTX 4090", ["4090", "rtx4090", "rtx_4090"], ["409"]),
        ("NVIDIA L40S", ["l40s"], ["l4", "l40"]),
        (f"{A100} MIG 2g.20gb", ["mig", "2g.20gb", "a100 2g.20gb"], ["a100", "1g.10gb"]),
    ],
)
def test_a_model_is_matched_by_whole_words(name, matching, others):
    assert [wanted for wanted in matching + others if cards.is_model(name, wanted)] == matching


@pytest.mark.parametrize(
    ("mib", "gib"), [(15360, 16), (23034, 24), (40536, 40), (40960, 40), (81559, 80), (9728, 10)]
)
def test_a_card_counts_at_the_size_that_it_is_sold_by(mib, gib):
    assert cards.nominal_mib(mib) == gib * 1024
