"""What Prometheus's own parser reads from a real master."""

import http.client
import signal
import socket
from contextlib import closing

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.gpus.conftest import library_folder  # noqa: F401
from tests.gpus.stand_in import NOT_SUPPORTED, Host, card, fault, process
from tests.harness import wait_until


@pytest.fixture
def measured(bare):
    return bare.start_master("--metrics", "127.0.0.1:0")


def other_ports(cluster):
    """That the master listens on, besides its own."""
    sockets = [it for it in psutil.net_connections() if it.pid == cluster.processes["master"].pid]
    own = int(cluster.client.status().addresses[0].rpartition(":")[2])
    return {it.laddr.port for it in sockets if it.status == psutil.CONN_LISTEN} - {own}


def scrape(cluster):
    """By name and label values, like `jobs waiting`."""
    (port,) = other_ports(cluster)
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {
        " ".join(
            [sample.name.removeprefix("gridden_"), *(value for _, value in sorted(sample.labels.items()))]
        ): sample.value
        for family in families
        for sample in family.samples
    }


def wait_for(cluster, expected):
    """The metrics are up to a tick old. Returns all of them."""
    seen = {}

    def agree():
        seen.clear()
        seen.update(scrape(cluster))
        return seen.items() >= expected.items()

    try:
        wait_until(agree)
    finally:
        print(seen)
    return seen


def test_the_metrics_tell_of_the_work_done_the_queue_and_the_machines(measured):
    client = measured.add_agents(1, "--mem", "4G").client
    client.submit(shell="test $GRIDDEN_INDEX -le 3", array="1-5").wait(45)
    client.submit(["sleep", "100"], cpus=1.5, mem="1G")
    wait_for(measured, {"jobs running": 1})
    client.submit(["true"], cpus=2, array="1-7")

    seen = wait_for(
        measured,
        {
            "attempts_total success": 3,
            "attempts_total exit": 2,
            "attempts_total oom": 0,
            "jobs waiting": 1,
            "tasks waiting": 7,
            "tasks running": 1,
            "machines ready": 1,
            "booked CPU": 1.5,
            "capacity CPU": 2,
            "booked MEM": 2**30,
            "capacity MEM": 4 * 2**30,
            "job_wait_seconds_count": 2,
            "algorithm_faults_total": 0,
        },
    )
    assert seen["job_wait_seconds_sum"] > 0
    assert seen["algorithm_answer_seconds_count"] > 0 and seen["algorithm_answer_seconds_sum"] > 0


def test_a_gpu_has_the_figures_that_are_known_and_none_once_its_agent_has_gone(measured, library_folder):  # noqa: F811
    shy = [card("GPU-shy", bus=1), fault("GPU-shy", NOT_SUPPORTED, "nvmlDeviceGetUtilizationRates")]
    Host(measured, library_folder).start(card("GPU-busy", use=40), process("GPU-busy", 60_000), *shy)

    busy = {
        "gpu_use_ratio 0 box": 0.4,
        "gpu_memory_used_bytes 0 box": 60_000 * 2**20,
        "gpu_withheld 0 box": 1,
    }
    assert "gpu_use_ratio 1 box" not in wait_for(measured, busy | {"gpu_withheld 1 box": 0})

    measured.kill("box", signal.SIGTERM)
    assert not [name for name in wait_for(measured, {"machines unreachable": 1}) if name.startswith("gpu_")]


def test_no_metrics_are_served_without_an_address(bare):
    assert other_ports(bare.start_master()) == set()


def test_a_port_in_use_is_named(bare):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = bare.run("master", "--state", "s", "--listen", "127.0.0.1:0", "--metrics", address, code=125)
    assert f"cannot serve metrics on {address}" in done.stderr
