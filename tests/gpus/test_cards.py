"""Which cards a machine offers, and what a task is told of its own."""

from tests.gpus.stand_in import A100, NO_PERMISSION, card, cards, fault, mig_slice
from tests.harness import wait_until


def test_an_agent_hands_out_only_its_visible_cards_whatever_the_submitter_has(host):
    host.start(*cards(8), CUDA_VISIBLE_DEVICES="4,5,6")
    submitter = {"CUDA_VISIBLE_DEVICES": "0"}

    assert host.given(3, env=submitter) == ["4", "5", "6"]
    assert sorted(host.given(1, gpus=3)[0].split(",")) == ["4", "5", "6"]
    without = host.cluster.run("run", "--shell", 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"', env=submitter)
    assert without.stdout == "[]\n"


def test_a_whole_card_and_three_mig_slices_are_four_gpus_and_never_the_parent(host):
    slices = [mig_slice(f"MIG-{letter}", "GPU-cut") for letter in "abc"]
    host.start(card("GPU-whole", 1), card("GPU-cut", 2, mig=True), *slices, card("GPU-bare", 3, mig=True))

    assert host.offered() == ["0", "MIG-a", "MIG-b", "MIG-c"]
    assert host.given(4) == ["GPU-whole", "MIG-a", "MIG-b", "MIG-c"]
    assert (host.gpu("MIG-a").mem_mb, host.gpu("MIG-a").use_percent) == (20480, None)
    assert host.gpu("2").withheld == "MIG is on, and it has no slices"
    assert host.machine().envhard["gpu"] == f"{A100}+{A100} MIG 2g.20gb"


def test_an_agent_can_be_given_cards_and_slices_by_uuid(host):
    cut = [card("GPU-cut", 2, mig=True), mig_slice("MIG-a", "GPU-cut"), mig_slice("MIG-b", "GPU-cut")]
    half = [card("GPU-half", 3, mig=True), mig_slice("MIG-c", "GPU-half"), mig_slice("MIG-d", "GPU-half")]
    whole = [card("GPU-not", 0), card("GPU-1f2e3d", 1)]
    host.start(*whole, *cut, *half, CUDA_VISIBLE_DEVICES="GPU-1f, GPU-cut,MIG-d")

    assert host.offered() == ["1", "MIG-a", "MIG-b", "MIG-d"]


def test_indexes_count_as_cuda_does_in_pci_order_and_without_forbidden_cards(host):
    in_nvml_order = [card("GPU-c", 0xC1), card("GPU-not", 0x01), card("GPU-a", 0x17), card("GPU-b", 0x65)]
    host.start(*in_nvml_order, fault("GPU-not", NO_PERMISSION))

    assert {gpu.id: gpu.uuid for gpu in host.machine().gpus} == {"0": "GPU-a", "1": "GPU-b", "2": "GPU-c"}
    order = host.cluster.client.submit(shell="echo $CUDA_DEVICE_ORDER", gpus=1)
    order.wait(45)
    assert order.logs() == b"PCI_BUS_ID\n"


def test_shares_fill_one_card_before_they_start_on_the_next(host):
    host.start(*cards(2))

    assert len(set(host.given(4, gpus=0.25))) == 1
    assert host.given(4, gpus=0.5) == ["0", "0", "1", "1"]
    growth = host.cluster.run("run", "--gpus", 0.5, "printenv", "TF_FORCE_GPU_ALLOW_GROWTH")
    assert growth.stdout == "true\n"
    assert "there is for 4" in host.cluster.client.submit(["true"], count=5, gpus=0.5).warning


def test_a_job_can_ask_for_a_model_and_is_told_of_the_nearest(host):
    host.cluster.add_agent("other", "--resource", "GPU:1", "--envhard", "gpu=Tesla T4", wait=False)
    host.start(*cards(1))

    there = host.cluster.run("run", "--gpus", 1, "--envhard", f"gpu={A100}", "printenv", "GRIDDEN_MACHINE")
    assert there.stdout == "box\n"
    misspelt = host.cluster.client.submit(["true"], gpus=1, envhard={"gpu": "NVIDIA A100 80GB"})
    assert misspelt.warning.endswith(f"did you mean gpu={A100}?")


def test_a_job_shows_how_busy_it_kept_its_card(host):
    host.start(card("GPU-0", 0, use=37), card("GPU-1", 1, use=99), CUDA_VISIBLE_DEVICES="0")
    job = host.cluster.client.submit(["sleep", "600"], gpus=1)
    wait_until(lambda: job.info().usage.gpu_percent)

    assert "asked 1 GPU, used 37% on average" in host.cluster.run("job", job).stdout
    assert (host.gpu("0").jobs, host.gpu("0").owners) == ([job.id], [job.info().owner])
