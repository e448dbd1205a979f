"""Whose memory is on a card."""

from tests.gpus.stand_in import NO_SUCH_FUNCTION, card, cards, fault, process
from tests.harness import read_lines, wait_until


def test_a_card_that_an_outsider_fills_is_withheld_until_it_clears_but_not_for_a_display_server(host):
    display = process("GPU-1", 50, lists="g")
    host.start(*cards(3), process("GPU-0", 71680), display, process("GPU-2", 40960, lists="cg"))

    assert host.offered() == ["1"]
    listing = host.cluster.run("machines").stdout
    assert "GPU 0 is withheld: a process outside gridden holds 70G of it" in listing
    job = host.cluster.client.submit(["true"], gpus=3)
    assert "2 GPUs withheld" in job.why().lines[0]

    host.has(*cards(3), display)
    assert job.wait(45).state == "success"
    assert host.machine().reason == ""


def test_a_desktop_and_memory_that_no_process_holds_withhold_nothing(host):
    desktop = [process("GPU-0", 700, pid=1, lists="g"), process("GPU-0", 530, lists="cg")]
    host.start(card("GPU-0", mib=8192), card("GPU-1", 1), *desktop, process("GPU-1", 30720, lists="-"))

    assert host.offered() == ["0", "1"]


def test_what_the_driver_reserves_is_nobodys(host):
    host.start(card("GPU-0", mib=8192, reserved_mib=900), process("GPU-0", 300, lists="g"))

    assert (host.offered(), host.gpu("0").used_mem_mb) == (["0"], 300)


def test_a_tasks_own_memory_is_no_outsiders(host, tmp_path):
    host.start(*cards(6))
    host.cluster.client.submit(shell=f"setsid sh -c 'echo $$ > {tmp_path}/pid; sleep 600' & wait", gpus=6)
    (pid,) = wait_until(lambda: read_lines(tmp_path / "pid"))

    host.has(
        *cards(6),
        process("GPU-0", 40960, pid),
        process("GPU-1", 40960, pid, lists="g"),
        process("GPU-2", 40960, pid, lists="m"),
        process("GPU-3", 40960, pid, lists="c?"),
        process("GPU-4", 40960, pid),
        fault("GPU-4", NO_SUCH_FUNCTION, "*_v3"),
        process("GPU-5", 20480, pid, lists="cg"),
        process("GPU-5", 20480),
    )
    wait_until(lambda: all(gpu.used_mem_mb for gpu in host.machine().gpus))
    wait_until(lambda: host.machine().notes)
    assert host.machine().notes == ["GPU 5 is withheld: a process outside gridden holds 20G of it"]
